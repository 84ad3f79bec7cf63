"""A capture runs none of the program's code, and makes nothing live longer."""

import abc
import collections
import gc
import importlib.util
import sys
import types
import weakref

import pytest
from walker import reference
from walker.tangles import Tangle
from walker.views import View, buffer

import letgo
from letgo._capture.process import collector_off

METHODS = """__repr__ __str__ __format__ __eq__ __ne__ __lt__ __hash__ __bool__ __len__ __iter__ __next__ __contains__
__getitem__ __getattr__ __getattribute__ __dir__ __call__ __index__ __int__ __sizeof__ __reduce_ex__ __fspath__
__instancecheck__ __subclasscheck__ keys items values get copy startswith endswith isidentifier rpartition mro"""


class Tripwire:
    """Makes classes whose every method notes that it ran, once the wire is armed."""

    def __init__(self):
        self.armed, self.ran = False, []

    def subclass(self, *bases, metaclass=type, **members):
        for name in METHODS.split():
            members.setdefault(name, self._method(name, getattr(bases[0], name, None)))
        members["__class__"] = property(self._method("__class__", lambda subject: dict))
        if bases[0] is not type:
            members["__name__"] = members["maxlen"] = property(self._method("a property", None))
        return metaclass("Hostile", bases, members)

    def _method(self, name, inherited):
        def method(*arguments, **keywords):
            if self.armed:
                self.ran.append((name, sys._getframe(1).f_code.co_filename, sys._getframe(1).f_lineno))
            if inherited is None:
                raise AttributeError(name)
            return inherited(*arguments, **keywords)

        return method


def holding(holder, held):
    object.__setattr__(holder, "held", held)
    return holder


def odd_code(wire, held):
    function, text = (lambda: held), wire.subclass(str)
    function.__code__ = function.__code__.replace(co_filename=text("odd.py"), co_qualname=text("odd"))
    return function


def odd_class(wire, held):
    text = wire.subclass(str)
    members = {text("key"): 1, wire.subclass(object)(): 2, "__module__": text("odd"), "held": held}
    kind = type(text("Odd"), (), members | {"__qualname__": text("Odd"), "method": odd_code(wire, held)})
    return kind()


def colliding_key(wire, held):
    """A key that has the hash of a name which the walker looks for."""
    key = wire.subclass(str)
    return type("Record", (tuple,), {key("_fields"): ("held",), key("__del__"): lambda self: None})([held])


HOSTILE = {
    "instance": lambda wire, held: holding(wire.subclass(object)(), held),
    "metaclass": lambda wire, held: holding(wire.subclass(object, metaclass=wire.subclass(type))(), held),
    "class": lambda wire, held: wire.subclass(object, metaclass=wire.subclass(type), held=held),
    "dict": lambda wire, held: wire.subclass(dict)(loss=held),
    "list": lambda wire, held: wire.subclass(list)([held]),
    "tuple": lambda wire, held: wire.subclass(tuple)([held]),
    "set": lambda wire, held: wire.subclass(set)([holding(wire.subclass(object)(), held)]),
    "deque": lambda wire, held: wire.subclass(collections.deque, metaclass=wire.subclass(type))([held], 3),
    "exception": lambda wire, held: wire.subclass(Exception)(held),
    "module": lambda wire, held: holding(wire.subclass(types.ModuleType)("odd"), held),
    "key": lambda wire, held: {wire.subclass(object)(): held, wire.subclass(str)("__name__"): held},
    "attribute name": lambda wire, held: types.SimpleNamespace(**{wire.subclass(str)("held"): held}),
    "callable": lambda wire, held: types.MethodType(wire.subclass(object)(), held),
    "code": odd_code,
    "class members": odd_class,
    "colliding key": colliding_key,
}


@pytest.mark.filterwarnings("ignore:non-string key")
@pytest.mark.parametrize("as_garbage", [False, True])
@pytest.mark.parametrize("case", HOSTILE)
@pytest.mark.slow
def test_no_method_of_a_hostile_object_runs(case, as_garbage):
    wire, held = Tripwire(), buffer(64)
    holder, address = [HOSTILE[case](wire, held)], id(held)
    holder.append(holder)
    del held
    if as_garbage:
        del holder
    wire.armed = True
    capture = letgo.capture()
    text = str(letgo.analyze(capture))
    wire.armed = False
    assert wire.ran == []
    assert address in View(capture)
    assert "4.0 MiB" in text


def test_why_runs_no_method_of_its_target():
    wire = Tripwire()
    holder = [HOSTILE["metaclass"](wire, buffer())]
    wire.armed = True
    report = letgo.why(holder[0])
    wire.armed = False
    assert (wire.ran, report.findings[0].expression) == ([], "holder[0]")


def test_an_abstract_cache_class_is_not_asked_about_subclasses(monkeypatch):
    """cachetools.Cache is abstract, and its metaclass would hash the class that it is asked about."""
    wire, library = Tripwire(), types.ModuleType("cachetools")
    library.Cache = abc.ABCMeta("Cache", (), {})
    monkeypatch.setitem(sys.modules, "cachetools", library)
    holder = HOSTILE["deque"](wire, buffer())
    cache = holding(wire.subclass(library.Cache, metaclass=wire.subclass(abc.ABCMeta))(), buffer())
    object.__setattr__(cache, "_Cache__maxsize", 9)
    wire.armed = True
    view = View()
    wire.armed = False
    assert (wire.ran, view.node(id(holder)).bound, view.node(id(cache)).bound) == ([], 3, 9)


def test_dead_proxies_and_odd_entries_of_sys_modules_are_passed_over(monkeypatch):
    wire = Tripwire()
    dead = weakref.proxy(wire.subclass(object)(), lambda _: None)
    holder = {"proxy": dead, "held": buffer(), "callable": weakref.proxy(lambda: None)}
    for name, entry in {"cupy": dead, "queue": wire.subclass(object)(), "cachetools": None}.items():
        monkeypatch.setitem(sys.modules, name, entry)
    wire.armed = True
    view = View()
    wire.armed = False
    monkeypatch.undo()
    assert (wire.ran, view.path(id(holder), id(holder["held"]))) == ([], [("value", "held")])


def test_a_lazy_module_stays_asleep(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise SystemExit('woken')")
    spec = importlib.util.spec_from_file_location("cupy", tmp_path / "cupy.py")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "cupy", module)
    spec.loader.exec_module(module)
    letgo.capture()
    assert type(module) is not types.ModuleType


class Holder:
    pass


USES = {
    "capture": lambda target: letgo.capture(),
    "analyze": lambda target: letgo.analyze(letgo.capture()),
    "why": letgo.why,
    "check": lambda target: letgo.check(lambda: target().parts.append(buffer()), calls=4),
}


@pytest.mark.parametrize("use", USES)
def test_nothing_lives_longer(use):
    """The result is kept, and the collector is off."""
    holder = Holder()
    holder.parts = collections.deque([buffer(), Holder()])
    holder.parts[1].callback = (lambda held: lambda: held)(buffer())
    holder.closing = type("Closing", (), {"__del__": lambda self: None})()
    weakref.finalize(holder, int)
    watched = [weakref.ref(item) for item in (holder, holder.parts, holder.parts[1].callback, holder.closing)]
    result = USES[use](watched[0])
    del holder
    assert [alive() for alive in watched] == [None] * 4, result


def test_no_reference_count_changes():
    tangle = Tangle(1)
    addresses = reference.leading_to(reference.walk(tangle.links), tangle.buffers)
    before = list(map(reference.reference_count, addresses))
    kept = letgo.analyze(capture := letgo.capture())
    assert list(map(reference.reference_count, addresses)) == before, (capture, kept)


@pytest.mark.parametrize("enabled", [False, True])
def test_nothing_is_collected_and_the_collector_is_left_as_it_was(enabled):
    letgo.capture()
    collections_seen, thresholds = [], gc.get_threshold()
    gc.callbacks.append(note := lambda phase, info: collections_seen.append(sys._getframe(1).f_code.co_name))
    gc.collect()
    collections_seen.clear()
    gc.set_threshold(400)
    (gc.enable if enabled else gc.disable)()
    holder = Holder()
    holder.me, holder.held, address = holder, buffer(), id(holder)
    del holder
    capture = letgo.capture()
    state = gc.isenabled()
    gc.callbacks.remove(note)
    gc.set_threshold(*thresholds)
    assert address in View(capture)
    assert state == enabled
    assert enabled or not collections_seen


def test_captures_that_overlap_leave_the_collector_on():
    gc.enable()
    first, second = collector_off(), collector_off()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.isenabled()


def test_a_capture_leaves_no_cycle_that_holds_its_callers_variables():
    class Held:
        pass

    def caller():
        held = Held()
        letgo.capture()
        return weakref.ref(held)

    gc.collect()
    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()
