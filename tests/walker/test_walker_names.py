"""Every kind of reference has the name that a programmer would give it."""

import asyncio
import collections
import contextvars
import dataclasses
import functools
import os
import queue
import sys
import threading
import types

import pytest
from walker.views import View, buffer

Pair = collections.namedtuple("Pair", "left right")
VARIABLE = contextvars.ContextVar("request")


class Plain:
    def __init__(self, held):
        self.first, self.held = 1, held

    def method(self):
        pass


class Slotted:
    __slots__ = ("held", "unset")


class SlottedChild(Slotted):
    pass


@dataclasses.dataclass(slots=True, frozen=True)
class Frozen:
    held: object


class ListWithAttributes(list):
    pass


class Local(threading.local):
    pass


def holding(holder, held, name="held"):
    setattr(holder, name, held)
    return holder


def with_dict(held):
    holder = Plain(held)
    vars(holder)
    return holder


def with_many_attributes(held):
    holder = type("Wide", (), {})()
    for number in range(100):
        setattr(holder, f"field{number}", number)
    return holding(holder, held)


def after_a_deletion(held):
    holder = Plain(held)
    del holder.first
    return holder


def closure(held):
    other = None
    return lambda: (other, held)


def started(generator):
    generator.send(None)
    return generator


def generator(held):
    yield


def generator_with_a_cell(held):
    yield lambda: held


def loop(items):
    iterator = iter(items.pop())
    for _ in [iterator.__next__()]:
        del iterator, _
        yield


async def coroutine(held):
    await asyncio.sleep(0)


async def outer_coroutine(inner):
    await inner.pop()


async def asynchronous_generator(held):
    yield


def finished_frame(held):
    unbound = 1
    del unbound
    later = held
    del held
    return (sys._getframe(), later)[0]


def caller_of_a_finished_frame(held):
    return (lambda: sys._getframe())()


def fail(held):
    raise ValueError


def raised(items):
    try:
        fail(items.pop())
    except ValueError as error:
        return error


def chained(held):
    return holding(KeyError(), ValueError(held), "__cause__")


def in_context(held):
    context = contextvars.Context()
    for number in range(40):
        context.run(contextvars.ContextVar(f"other{number}").set, number)
    context.run(VARIABLE.set, held)
    return context


ATTRIBUTE, HELD = [("attribute", "held")], ("local", "held")
CASES = {
    "dict value": (lambda held: {"a": 1, "loss": held}, [("value", "loss")]),
    "dict value under a number": (lambda held: {7: held}, [("value", "")]),
    "dict key": (lambda held: {Plain(held): 1}, [("key", ""), *ATTRIBUTE]),
    "OrderedDict": (lambda held: collections.OrderedDict(loss=held), [("value", "loss")]),
    "defaultdict": (lambda held: collections.defaultdict(list, loss=held), [("value", "loss")]),
    "attribute": (Plain, ATTRIBUTE),
    "attribute in a dict": (with_dict, ATTRIBUTE),
    "one of many attributes": (with_many_attributes, ATTRIBUTE),
    "attribute after a deletion": (after_a_deletion, ATTRIBUTE),
    "attribute of a list": (lambda held: holding(ListWithAttributes(), held), ATTRIBUTE),
    "attribute of a function": (lambda held: holding(lambda: None, held), ATTRIBUTE),
    "attribute of an exception": (lambda held: holding(ValueError(), held), ATTRIBUTE),
    "namespace": (lambda held: types.SimpleNamespace(held=held), ATTRIBUTE),
    "thread local": (lambda held: holding(threading.local(), held), ATTRIBUTE),
    "subclass of a thread local": (lambda held: holding(Local(), held), ATTRIBUTE),
    "slot": (lambda held: holding(Slotted(), held), ATTRIBUTE),
    "inherited slot": (lambda held: holding(SlottedChild(), held), ATTRIBUTE),
    "dataclass": (Frozen, ATTRIBUTE),
    "list": (lambda held: [0, 1, held], [("item", "2")]),
    "tuple": (lambda held: (0, held), [("item", "1")]),
    "named tuple": (lambda held: Pair(0, held), [("field", "right")]),
    "struct sequence": (lambda held: os.terminal_size((0, held)), [("field", "lines")]),
    "deque": (lambda held: collections.deque([held]), [("item", "")]),
    "set": (lambda held: {Plain(held)}, [("member", ""), *ATTRIBUTE]),
    "frozenset": (lambda held: frozenset([Plain(held)]), [("member", ""), *ATTRIBUTE]),
    "closure": (closure, [("closure", "held")]),
    "default": (lambda held: lambda a, b=1, cache=held, c=2: None, [("default", "cache")]),
    "keyword default": (lambda held: lambda *, cache=held: None, [("default", "cache")]),
    "partial argument": (lambda held: functools.partial(print, 1, held), [("field", "args"), ("item", "1")]),
    "partial keyword": (lambda held: functools.partial(print, end=held), [("field", "keywords"), ("value", "end")]),
    "partial function": (lambda held: functools.partial(closure(held)), [("field", "func"), ("closure", "held")]),
    "method": (lambda held: Plain(held).method, [("field", "__self__"), *ATTRIBUTE]),
    "built-in method": (lambda held: [held].append, [("field", "__self__"), ("item", "0")]),
    "class": (lambda held: type("Made", (), {"held": held}), ATTRIBUTE),
    "instance of a class": (lambda held: type("Made", (), {"held": held})(), [("field", "__class__"), *ATTRIBUTE]),
    "module": (lambda held: holding(types.ModuleType("made"), held), [("global", "held")]),
    "globals": (
        lambda held: eval("lambda: 0", {"__name__": "made", "held": held}),
        [("field", "__globals__"), ("global", "held")],
    ),
    "new generator": (generator, [HELD]),
    "generator": (lambda held: started(generator(held)), [HELD]),
    "cell of a generator": (lambda held: started(generator_with_a_cell(held)), [("closure", "held")]),
    "stack of a generator": (
        lambda held: started(loop([[held]])),
        [("field", "<value stack>"), ("internal", ""), ("item", "0")],
    ),
    "coroutine": (lambda held: started(coroutine(held)), [HELD]),
    "awaited coroutine": (lambda held: started(outer_coroutine([coroutine(held)])), [("field", "<value stack>"), HELD]),
    "asynchronous generator": (asynchronous_generator, [HELD]),
    "finished frame": (finished_frame, [("local", "later")]),
    "caller of a frame": (caller_of_a_finished_frame, [("field", "f_back"), HELD]),
    "traceback": (
        lambda held: raised([held]),
        [("attribute", "__traceback__"), ("field", "tb_next"), ("field", "tb_frame"), HELD],
    ),
    "cause": (chained, [("field", "__cause__"), ("field", "args"), ("item", "0")]),
    "context variable": (in_context, [("context", "request")]),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_the_name_of_a_reference(case):
    make, expected = CASES[case]
    held = buffer()
    holder, address = make(held), id(held)
    del held
    view = View()
    assert view.path(id(holder), address) == expected
    assert view.node(address).excess == 0


def test_a_module_is_a_root_and_its_variables_are_globals(monkeypatch):
    monkeypatch.setitem(sys.modules, "made", holding(types.ModuleType("made"), buffer()))
    address = id(sys.modules["made"].held)
    root, steps = View().from_root("module", address)
    assert (root.name, steps) == ("made", [("global", "held")])


def test_functions_classes_and_frames_say_where_they_are():
    frame, function, instance = finished_frame(buffer()), closure(buffer()), Plain(buffer())
    view = View()
    last_line = max(line for *_, line in finished_frame.__code__.co_lines() if line)
    assert view.node(id(frame)).label[:5] == ("frame", "frame", "finished_frame", __file__, last_line)
    assert view.node(id(function)).label[:4] == ("function", "function", "closure.<locals>.<lambda>", __file__)
    assert view.node(id(instance)).label[:4] == ("object", "Plain", "Plain", __file__)


def test_a_container_with_a_bound_says_so():
    recent, waiting, cached = collections.deque([buffer()], 5), queue.Queue(6), functools.lru_cache(7)(buffer)
    waiting.put(buffer())
    cached(1)
    view = View()
    assert [view.node(id(holder)).bound for holder in (recent, waiting.queue, cached)] == [5, 6, 7]
