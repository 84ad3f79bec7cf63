"""Wrote synthetic/ with commit 3320aff: every field and enum value of the format, which no real program shows."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import letgo
from letgo._formats.ledger import write_ledger
from letgo._model.capture import Capture
from letgo._model.graph import Edge, Graph, Node, Role, Via
from letgo._model.ledger import State

NUMBERS = itertools.count(1)
TURNS = defaultdict(itertools.count)


def example(kind, place):
    """Each number and string is unique, and each field takes its enum's values in turn."""
    origin, arguments = get_origin(kind), (False, True) if kind is bool else get_args(kind)
    if origin is Literal or kind is bool:
        return arguments[next(TURNS[place]) % len(arguments)]
    if origin in (Union, UnionType):
        return example(arguments[0], place)
    if origin is Mapping:
        return {example(arguments[0], place): example(arguments[1], place)}
    if origin is tuple:
        kinds = [arguments[0]] * (2 if place[1] == "findings" else 1) if arguments[-1] is ... else arguments
        return tuple(example(each, place) for each in kinds)
    if kind in (int, float, str):
        return kind(next(NUMBERS))
    if kind is Graph:
        nodes = tuple(example(Node, place) for _ in get_args(Role))
        return Graph(nodes, tuple(example(Edge, place)._replace(source=0, target=1) for _ in get_args(Via)))
    assert dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"), kind
    return kind(**{name: example(hint, (kind, name)) for name, hint in get_type_hints(kind).items()})


if __name__ == "__main__":
    folder = Path(__file__).with_name("synthetic")
    folder.mkdir()
    for state in get_args(State):
        capture = example(Capture, ("", ""))
        letgo.save(capture, folder / f"{state}.letgo")
        # These fields are not in ledger files.
        sites = tuple(dataclasses.replace(site, number=0, covered=0, released=0) for site in capture.ledger.sites)
        readings = tuple(dataclasses.replace(reading, released=0) for reading in capture.ledger.readings)
        ledger = dataclasses.replace(capture.ledger, sites=sites, readings=readings, collected=False)
        write_ledger(ledger, folder / f"{state}.ledger")
