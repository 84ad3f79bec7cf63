"""Questions about a capture. They take addresses, since a reference would change the answer."""

import letgo

SIZE = 64 * 1024


def buffer(units=1):
    return bytearray(units * SIZE)


class View:
    def __init__(self, capture=None):
        graph = (capture or letgo.capture()).graph
        self.nodes, self.edges = graph.nodes, graph.edges
        self.numbers = {node.address: at for at, node in enumerate(self.nodes) if node.label.role != "buffer"}

    def __contains__(self, address):
        return address in self.numbers

    def node(self, address):
        return self.nodes[self.numbers[address]]

    def holders(self, address):
        """(label, via, name) for each reference to the object."""
        edges = (edge for edge in self.edges if edge.target == self.numbers[address])
        return [(self.nodes[edge.source].label, edge.via, edge.name) for edge in edges]

    def path(self, start, end):
        """The (via, name) steps of a shortest path, without plumbing."""
        return self._search([self.numbers[start]], end)[1]

    def from_root(self, kind, end):
        """(the root's label, the steps) for the nearest root of this role or type."""
        roots = [at for at, node in enumerate(self.nodes) if kind in node.label[:2]]
        root, steps = self._search(roots, end)
        return self.nodes[root].label, steps

    def _search(self, queue, end):
        found = {start: (start, []) for start in queue}
        for node in queue:
            start, steps = found[node]
            for edge in self.edges:
                if edge.source == node and edge.target not in found:
                    found[edge.target] = start, steps + [(edge.via, edge.name)] * (edge.via != "plumbing")
                    queue.append(edge.target)
        return found[self.numbers[end]]
