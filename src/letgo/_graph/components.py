"""Strongly connected components, by Tarjan's algorithm without recursion."""

from collections.abc import Collection

from letgo._graph.index import GraphIndex


def strong_components(links: GraphIndex, nodes: Collection[int]) -> list[list[int]]:
    """The components among these nodes, each before those that it refers to."""
    done = len(nodes)
    order: dict[int, int] = {}
    low: dict[int, int] = {}
    stack: list[int] = []
    components = []
    for start in nodes:
        if start in order:
            continue
        order[start] = low[start] = len(order)
        work = [(start, iter(links.outgoing[start]), len(stack))]
        stack.append(start)
        while work:
            node, edges, depth = work[-1]
            for edge in edges:
                target = edge.target
                if target in order:
                    low[node] = min(low[node], low[target])
                elif target in nodes:
                    order[target] = low[target] = len(order)
                    work.append((target, iter(links.outgoing[target]), len(stack)))
                    stack.append(target)
                    break
            else:
                work.pop()
                if low[node] == order[node]:
                    components.append(stack[depth:])
                    del stack[depth:]
                    low.update(dict.fromkeys(components[-1], done))
                elif work:
                    low[work[-1][0]] = min(low[work[-1][0]], low[node])
    return components[::-1]


def is_loop(links: GraphIndex, component: list[int]) -> bool:
    return len(component) > 1 or any(edge.target == component[0] for edge in links.outgoing[component[0]])
