"""Random graphs of every kind of container, with buffers in them, in which any link can be cut."""

import collections
import functools
import random
import types

from walker.reference import object_at
from walker.views import buffer


class Plain:
    def method(self):
        pass


class Slotted:
    __slots__ = tuple(f"slot{number}" for number in range(40))


class Link:
    __slots__ = ("name", "to")

    def __init__(self, name, to):
        self.name, self.to = name, to


def with_dict():
    holder = Plain()
    vars(holder)
    return holder


def suspended(child):
    def generate(held):
        yield

    generator = generate(child)
    next(generator)
    return generator


BY_ATTRIBUTE = setattr, delattr
BY_KEY = (lambda holder, name, link: holder.__setitem__(name, link)), (lambda holder, name: holder.pop(name))


def by_identity(add):
    def remove(holder, name):
        holder.remove(next(link for link in holder if link.name == name))

    return add, remove


HOLDERS = [
    (Plain, BY_ATTRIBUTE),
    (with_dict, BY_ATTRIBUTE),
    (Slotted, BY_ATTRIBUTE),
    (ValueError, BY_ATTRIBUTE),
    (types.SimpleNamespace, BY_ATTRIBUTE),
    (lambda: lambda: None, BY_ATTRIBUTE),
    (dict, BY_KEY),
    (collections.OrderedDict, BY_KEY),
    (list, by_identity(lambda holder, name, link: holder.append(link))),
    (collections.deque, by_identity(lambda holder, name, link: holder.append(link))),
    (set, by_identity(lambda holder, name, link: holder.add(link))),
]
WRAPPERS = [
    lambda child: child,
    lambda child: child,
    lambda child: (child, child),
    lambda child: ((child, 1), "text"),
    lambda child: {"key": child},
    lambda child: lambda: child,
    lambda child: lambda value=child: None,
    lambda child: functools.partial(print, child, end=child),
    lambda child: types.MethodType(Plain.method, child),
    lambda child: iter([child]),
    suspended,
]


class Tangle:
    """Holds nothing but its `roots`. Without any, it is all garbage."""

    def __init__(self, seed, holders=10, links=24, buffers=5):
        self.random = chance = random.Random(seed)
        made = [(make(), access) for make, access in chance.choices(HOLDERS, k=holders)]
        children = [holder for holder, _ in made]
        payloads = [buffer(1 << power) for power in range(buffers)]
        self._cuts = {}
        # A ring through all holders, so that none dies while the tangle is built.
        pairs = [(at, children[at - 1]) for at in range(holders)]
        pairs += [(chance.randrange(holders), child) for child in payloads]
        pairs += [(chance.randrange(holders), chance.choice(children + payloads)) for _ in range(links - len(pairs))]
        for number, (at, child) in enumerate(pairs):
            holder, (add, remove) = made[at]
            link = Link(f"slot{number}", chance.choice(WRAPPERS)(child))
            add(holder, link.name, link)
            self._cuts[id(link)] = id(holder), remove, link.name
        self.roots = chance.sample(children, chance.choice((0, 0, 1, 2)))
        self.links, self.buffers = list(self._cuts), list(map(id, payloads))

    def cut(self, links):
        """Remove the references to these links, all at once."""
        cuts = [(object_at(address), remove, name) for address, remove, name in map(self._cuts.pop, links)]
        for holder, remove, name in cuts:
            remove(holder, name)
