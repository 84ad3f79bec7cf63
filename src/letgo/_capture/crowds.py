"""Mends the graph where one node stands for a crowd of like objects; native/heap/crowds.c finds them."""

from collections import defaultdict

from letgo._model.graph import Edge


def without_false_cycles(edges: list[Edge], crowds: set[int], entries: list[int]) -> list[Edge]:
    """Drop each reference that leads back to a crowd on the way down from the entries.

    The links of a chain, such as the steps of a summed loss, are one crowd that refers to itself. Left so, it would
    look like a cycle that only the collector can free.
    """
    outgoing: defaultdict[int, list[Edge]] = defaultdict(list)
    for edge in edges:
        outgoing[edge.source].append(edge)
    on_path: dict[int, bool] = {}
    dropped = set()
    for entry in entries:
        stack = [] if entry in on_path else [entry]
        while stack:
            on_path[stack[-1]] = True
            if not outgoing[stack[-1]]:
                on_path[stack.pop()] = False
            elif (edge := outgoing[stack[-1]].pop()).target not in on_path:
                stack.append(edge.target)
            elif on_path[edge.target] and edge.target in crowds:
                dropped.add(edge)
    return [edge for edge in edges if edge not in dropped]
