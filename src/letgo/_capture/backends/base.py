"""What a backend is."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from letgo._capture.draft import Draft
from letgo._model.capture import AllocatorTotals, Origin
from letgo._model.graph import VIEW, Graph, Label
from letgo._model.host import HostMemory

Reading = tuple[object, ...]  # see _heap.pyi
BORROWED_STORAGE = Label("object", "storage")  # its bytes are counted in another buffer
_LARGEST = 1 << 62  # a broadcast array may claim more bytes than an integer of C holds


class Backend:
    """Reads one library's buffers. It is made once the program has imported the library, and never imports it."""

    module: ClassVar[str]
    owner_types: Sequence[type] = ()  # instances of these, and of their subclasses, own buffers
    readings: tuple[Reading, ...] = ()  # taken of each during the walk, so that read() need not hold it
    in_place: tuple[Any, ...] | None = None  # what the walk needs to read the library's objects by itself
    # A step of a reading: a value that changes when an owner is changed in place, where that can make it hold more.
    revision: Callable[[Any], object] | None = None

    def __init__(self, library: Any) -> None:
        self.library = library

    def read(self, draft: Draft) -> None:
        """Add the buffers, and the references that the collector does not see."""

    def counters(self) -> list[AllocatorTotals]:
        """What the library's allocator says in total."""
        return []

    def shared_with_native(self) -> set[int]:
        """The addresses of young objects that native code uses, where it takes no reference until Python drops them."""
        return set()

    def free_bytes(self, device: str) -> int:
        """What a device that is in use has left, beyond every allocator's reserve; 0 if that is unknown."""
        return 0

    def graph_pools(self) -> dict[str, int]:
        """By device, the reserved bytes that no block uses and that only CUDA graphs may use."""
        return {}

    def with_host_figures(self, host: HostMemory) -> HostMemory:
        """Add what the library knows of the host's memory."""
        return host

    def origins(self, graph: Graph) -> list[Origin]:
        """The lines that allocated the graph's buffers, if the library is recording them."""
        return []


def describe_array(draft: Draft, node: int, dtype: str, shape: Sequence[int], device: str, size: int) -> None:
    label = draft.labels[node]
    draft.labels[node] = label._replace(role="array", name=f"{dtype}{list(shape)} {device}".strip())
    draft.sizes[node] = min(size, _LARGEST)


def mark_if_view(draft: Draft, node: int, buffer: int) -> None:
    size = draft.sizes[buffer] // (draft.counts[buffer] if draft.labels[buffer].role == "buffer" else 1)
    if 0 < draft.sizes[node] * 4 <= size:
        draft.flags[node] |= VIEW
