"""The part of a heap that bears on buffers. Nodes and edges are tuples, since there may be a million."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Role = Literal[
    "module",  # a root: an imported module
    "running",  # a root: a frame that is on some thread's stack
    "root",  # a root held from C, by name: atexit, a signal handler, a thread's state
    "frame",  # finished, or suspended in a generator or coroutine
    "function",
    "class",
    "namespace",  # a dict with a module's globals in it, that is not that module's own
    "object",
    "array",  # a tensor or array
    "autograd",  # a node of an autograd graph
    "buffer",
    "objects",  # a holder's bulk: the ordinary Python objects under it, labelled as one of its entries
]
ROOT_ROLES = frozenset({"module", "running", "root"})

Via = Literal[
    "plumbing",  # to a __dict__, cell or trie node; the next edge has the name
    "attribute",
    "global",
    "local",
    "closure",
    "default",
    "context",  # the value of a ContextVar
    "item",  # of a sequence; the name is the index
    "value",  # of a mapping; the name is the key, where that is safe to share
    "key",
    "member",  # of a set
    "field",  # a reference that Python makes and a program does not assign: f_back, __self__
    "internal",  # reported by an extension type, without a name
    "native",  # made in C or C++, and known only to a backend
    "storage",  # from an array to its buffer
    "chain",  # stands for a long run of objects; the name is their number
]

# Node.flags. The first five are set in native/heap/heap.h.
FROZEN = 1  # in the collector's permanent generation
NEW = 2  # made since the baseline
FINALIZER = 4  # may free native memory when it dies
TARGET = 8  # asked about by name
OPAQUE = 16  # an extension object that the collector cannot see into
VIEW = 32  # an array much smaller than the buffer it keeps
NATIVE_HELD = 64  # its excess references are C++ ones
OWN = 128  # one of letgo's frames
REGISTRY = 256  # a dict in which an object keeps its parts, as a torch Module does its parameters


class Label(NamedTuple):
    """What a node is. Like nodes share one."""

    role: Role
    type: str  # "list", "Trainer"
    name: str = ""  # of a module, class, function or frame; an array's dtype and shape; a buffer's device
    file: str = ""  # where the class or code is defined
    line: int = 0  # where a frame stands, or a function starts
    module: str = ""  # for a shared buffer, the libraries that share it


class Node(NamedTuple):
    label: Label
    address: int
    refcount: int
    excess: int = 0  # references that nothing on the heap accounts for
    flags: int = 0
    size: int = 0  # a container's length; the bytes of an array, a buffer or a bulk
    bound: int = 0  # a container's maxlen or maxsize
    # In a large graph, one node stands for a crowd of like objects that are held in the same way. It describes the
    # newest of them, except that a buffer's size is their total.
    members: int = 1


class Edge(NamedTuple):
    source: int
    target: int
    via: Via
    name: str = ""
    hidden: bool = False  # the collector does not see it

    @property
    def kind(self) -> tuple[Via, str]:
        return self.via, self.name

    @property
    def is_gradient(self) -> bool:
        return self.name == "grad" and self.via == "native"


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...] = ()
    edges: tuple[Edge, ...] = ()
