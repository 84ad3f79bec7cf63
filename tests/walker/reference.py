"""A walker in plain Python: slow, and plainly right."""

import ctypes
import gc
import sys
from collections import Counter, defaultdict


def object_at(address):
    return ctypes.cast(address, ctypes.py_object).value


def referents(item):
    return Counter(map(id, gc.get_referents(item)))


def reference_count(address):
    return sys.getrefcount(object_at(address)) - 1


def walk(addresses):
    """{address: its referents} for these objects and all they lead to, short of classes and globals."""
    namespaces = {id(vars(module)) for module in list(sys.modules.values()) if type(module) is type(sys)}
    graph, todo = {}, list(addresses)
    while todo:
        address = todo.pop()
        if address not in graph and address not in namespaces and not isinstance(object_at(address), type):
            graph[address] = referents(object_at(address))
            todo += graph[address]
    return graph


def leading_to(graph, goals):
    referrers = defaultdict(list)
    for source, targets in graph.items():
        for target in targets:
            referrers[target].append(source)
    found, todo = set(), list(goals)
    while todo:
        if (address := todo.pop()) not in found:
            found.add(address)
            todo += referrers[address]
    return found
