"""What the collector does not show, and what looking would change."""

import atexit
import contextvars
import ctypes
import datetime
import gc
import os
import signal
import sys
import threading
import types
import weakref
from contextlib import contextmanager

import pytest
from walker.views import SIZE, View, buffer

import letgo
from letgo._capture.process import take_baseline, take_capture
from letgo._model.graph import FINALIZER, FROZEN, NEW


class Holder:
    def __init__(self, held=None):
        self.held = held


def garbage():
    holder = Holder(buffer(32))
    holder.me = holder
    return id(holder)


@contextmanager
def frozen_heap():
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def parked(function):
    """Runs function(wait) in a thread, which stays in wait() until the block ends."""
    arrived, released = threading.Event(), threading.Event()
    thread = threading.Thread(target=function, args=(lambda: (arrived.set(), released.wait()),))
    thread.start()
    arrived.wait()
    try:
        yield
    finally:
        released.set()
        thread.join()


def test_frozen_objects_are_seen_and_stay_frozen():
    holder = Holder(buffer())
    with frozen_heap():
        later = Holder(buffer())
        view = View()
        assert not any(item is holder for item in gc.get_objects())
    assert view.path(id(holder), id(holder.held)) == [("attribute", "held")]
    assert view.node(id(holder)).flags & FROZEN
    assert not view.node(id(later)).flags & FROZEN


def test_frozen_garbage_is_a_cycle_that_no_collection_frees():
    garbage()
    with frozen_heap():
        report = letgo.analyze(letgo.capture())
    assert [(f.bytes_held, f.freed_by_gc) for f in report.findings if f.kind == "cycle"] == [(32 * SIZE, False)]


@pytest.mark.parametrize("generation", range(3))
def test_garbage_is_found_in_every_generation(generation):
    holder = Holder(buffer())
    holder.me, address = holder, id(holder)
    gc.collect(generation)
    del holder
    assert View().node(address).refcount == 1


def test_untracked_containers_are_followed():
    holder = [(({"loss": buffer()}),), ((buffer(),),), os.terminal_size((buffer(), 0))]
    for _ in range(3):
        gc.collect()
    assert not gc.is_tracked(holder[1])
    view = View()
    assert view.path(id(holder), id(holder[0][0]["loss"])) == [("item", "0"), ("item", "0"), ("value", "loss")]
    assert view.path(id(holder), id(holder[1][0][0])) == [("item", "1"), ("item", "0"), ("item", "0")]


def test_a_struct_sequence_made_in_c_is_followed():
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyStructSequence_New", ctypes.pythonapi))
    put = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_ssize_t, ctypes.py_object)
    result, held = make(os.terminal_size), buffer()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
    put(("PyStructSequence_SetItem", ctypes.pythonapi))(result, 0, held)
    assert View().path(id(result), id(held)) == [("field", "columns")]


def test_the_locals_of_running_frames_are_named_in_every_thread():
    addresses = []

    def worker(wait):
        batch = buffer()
        addresses.append(id(batch))
        wait()

    mine = buffer()
    with parked(worker):
        view = View()
    [(frame, *edge)] = view.holders(addresses[0])
    assert (frame.role, frame.name, edge) == ("running", worker.__qualname__, ["local", "batch"])
    assert frame.line == worker.__code__.co_firstlineno + 3
    assert [name for *_, name in view.holders(id(mine))] == ["mine"]
    assert view.node(addresses[0]).excess == view.node(id(mine)).excess == 0


def test_a_running_generator_holds_its_locals_once():
    def generate(held):
        yield View(), id(held)

    view, address = next(generate(buffer()))
    assert [(frame.role, name) for frame, _, name in view.holders(address)] == [("running", "held")]
    assert view.node(address).refcount == 1


def test_a_borrowed_reference_is_not_a_holder():
    """From 3.14, a local that is passed on, or waits on the stack, is not counted again."""

    def generate(held):
        print(held, (yield))

    def inner(passed):
        return View()

    held = buffer()
    generator = generate(held)
    next(generator)
    view = inner(held)
    assert len(view.holders(id(held))) == view.node(id(held)).refcount


def test_the_locals_of_a_running_frame_are_not_copied():
    holder = Holder(buffer())
    alive = weakref.ref(holder)
    letgo.capture()
    del holder
    assert alive() is None


def test_a_copy_of_the_locals_that_the_program_took_is_left_alone():
    holder = Holder(buffer())
    copy = locals()
    copy["added"] = 1
    letgo.capture()
    assert copy == {"holder": holder, "added": 1}


def test_no_dict_is_made_for_an_instance():
    holder = type("Fresh", (Holder,), {})(buffer())
    before = list(map(id, gc.get_referents(holder)))
    assert id(holder.held) in before
    assert id(holder) in View()
    assert list(map(id, gc.get_referents(holder))) == before


def test_a_stray_reference_count_shows_as_excess():
    held = buffer()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
    node = View().node(id(held))
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(held))
    assert (node.refcount, node.excess) == (2, 1)


def test_a_named_root_is_preferred_to_a_stray_count(monkeypatch):
    module = types.ModuleType("made")
    module.outer = Holder([Holder(buffer(64))])
    monkeypatch.setitem(sys.modules, "made", module)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(module.outer.held[0]))
    report = letgo.analyze(letgo.capture())
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(module.outer.held[0]))
    assert report.findings[0].expression == "made.outer.held[0].held"


def test_no_count_is_negative_or_huge_beside_immortal_objects():
    holder = [None, (), int, sys.intern("name"), buffer()]
    (node,) = (node for node in letgo.capture().graph.nodes if node.address == id(holder))
    assert node.refcount == 1
    assert all(0 <= node.excess <= node.refcount <= 1 << 30 for node in letgo.capture().graph.nodes)


def test_neighbours_in_memory_are_not_confused():
    """An instance starts late in its block, just before an object that has no header."""
    slotless = type("Slotless", (), {"__slots__": ("__dict__",), "__del__": lambda self: None})
    mixed = [make() for _ in range(2000) for make in (slotless, datetime.datetime.now)]
    view = View()
    assert all(view.node(id(item)).label.type == "Slotless" for item in mixed if type(item) is slotless)


def test_a_heap_that_other_threads_change_is_seen_at_one_moment():
    left, right, stop, errors = [Holder(buffer())], [], threading.Event(), []
    address = id(left[0])

    def churn():
        try:
            while not stop.is_set():
                right.append(left.pop())
                tuple(Holder(left) for _ in range(50))  # resized in place, which fails if anyone else holds it
                left.append(right.pop())
        except SystemError as error:
            errors.append(error)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread = threading.Thread(target=churn)
    thread.start()
    try:
        views = [View() for _ in range(15)]
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert not errors
    for view in views:
        assert view.node(address).refcount == len(view.holders(address)) + view.node(address).excess == 1


@pytest.mark.parametrize("link", [Holder, lambda held: [held], lambda held: (held,), lambda held: {"next": held}])
def test_a_chain_a_million_long_is_folded(link):
    chain = buffer(64)
    for _ in range(1_000_000):
        chain = link(chain)
    capture = letgo.capture()
    (fold,) = (edge for edge in capture.graph.edges if edge.via == "chain")
    assert len(capture.graph.nodes) < 5000
    assert 999_900 < int(fold.name) < 1_000_000
    finding = letgo.analyze(capture).findings[0]
    assert finding.bytes_held == finding.bytes_freed_by_cut
    # The links count too. An instance's size leaves out its attributes, and blocks are rounded to 16 bytes.
    assert 0 <= (finding.bytes_held - 64 * SIZE) / 999_900 - sys.getsizeof(chain) < 48


def test_a_holder_that_everything_shares_brings_little_with_it():
    shared = Holder(buffer())
    users = [Holder(shared) for _ in range(50_000)]
    view = View()
    assert view.node(id(shared)).refcount == len(users) + 1
    assert len(view.nodes) < 5000


def test_atexit_is_a_root():
    callback = (lambda held: lambda *_: held)(buffer())
    atexit.register(callback, argument := buffer())
    view = View()
    atexit.unregister(callback)
    assert view.from_root("atexit", id(callback))[0].role == "root"
    assert view.node(id(callback)).excess == view.node(id(argument)).excess == 0
    assert view.from_root("atexit", id(argument))[1][-1] == ("item", "0")


def test_a_signal_handler_is_a_root():
    handler = (lambda held: lambda *_: held)(buffer())
    earlier = signal.signal(signal.SIGUSR1, handler)
    view = View()
    signal.signal(signal.SIGUSR1, earlier)
    assert view.from_root("signal", id(handler))[1] == [("item", str(int(signal.SIGUSR1)))]
    assert view.node(id(handler)).excess == 0


def test_what_another_thread_keeps_in_its_state_is_named():
    local, variable, addresses = threading.local(), contextvars.ContextVar("request"), {}

    def worker(wait):
        local.scratch = buffer()
        variable.set(buffer())
        addresses.update(local=id(local.scratch), context=id(variable.get()))
        try:
            raise ValueError(buffer())
        except ValueError:
            addresses["error"] = id(sys.exception().args[0])
            wait()

    with parked(worker):
        view = View()
    assert view.path(id(local), addresses["local"]) == [("attribute", "scratch")]
    assert view.from_root("root", addresses["context"])[1][-1] == ("context", "request")
    assert view.from_root("thread", addresses["error"])[1][0] == ("field", "<exception being handled>")
    assert [view.node(address).excess for address in addresses.values()] == [0, 0, 0]


def test_objects_with_finalizers_are_kept_in_view():
    closing = type("Closing", (), {"__del__": lambda self: None})
    mixed_in, watched, plain = type("Mixed", (Holder, closing), {})(), Holder(), Holder()
    weakref.finalize(watched, int)
    view = View()
    assert view.node(id(mixed_in)).flags & view.node(id(watched)).flags & FINALIZER
    assert view.node(id(watched)).refcount == 1
    assert id(plain) not in view


def test_a_census_tells_new_objects_from_old():
    old = Holder(buffer())
    _, census = take_baseline()
    new = Holder(buffer())
    view = View(take_capture(since=census))
    assert [bool(view.node(id(item)).flags & NEW) for item in (old, old.held, new, new.held)] == [0, 0, 1, 1]


def test_older_objects_come_first():
    holders = [Holder() for _ in range(200)]
    del holders[::2]
    holders += [Holder() for _ in range(100)]  # in the gaps, so that addresses are no guide
    for holder in holders:
        holder.held = buffer()
    view = View()
    numbers = [view.numbers[id(holder)] for holder in holders]
    assert numbers == sorted(numbers)


def test_a_function_that_collects_is_said_to_hide_its_cycles():
    report = letgo.check(lambda: (garbage(), gc.collect(1), gc.collect(0)), calls=6)
    codes = [limit.code for limit in report.limits]
    if "no_malloc_counter" in codes:
        pytest.skip("needs glibc's malloc")
    assert "function_collects" in codes


@pytest.mark.parametrize(
    "make", [lambda: Holder(), lambda: "".join(["short", "text"]), lambda: float(len(sys.argv)), buffer]
)
def test_why_counts_neither_its_argument_nor_its_own_references(make):
    holder = Holder(make())
    held, unheld = letgo.why(holder.held), letgo.why(make())
    assert [finding.expression for finding in held.findings] == ["holder.held"]
    assert not unheld.findings
