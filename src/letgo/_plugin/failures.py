"""The frames that a failure or a skip went through. Loops among them came of that outcome, which pytest reports."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any

from letgo._capture import _heap
from letgo._model.graph import Graph


class Failures:
    def __init__(self) -> None:
        self._frames: set[tuple[int, int]] = set()  # an address, and the test that made the frame there

    def add(self, error: BaseException, test: int) -> None:
        self._frames.update((id(frame), test) for each in _chain(error) for frame, _ in walk_tb(each.__traceback__))

    def frames_in(self, graph: Graph) -> set[int]:
        """For a capture that was just taken. The stamp tells a frame from a later one at its address."""
        frames = ((at, node.address) for at, node in enumerate(graph.nodes) if node.label.role == "frame")
        return {at for at, address in frames if (address, _heap.stamp_at(address)) in self._frames}


@contextmanager
def telling_expected_failures(item: object, tell: Callable[[BaseException], None]) -> Iterator[None]:
    """The item of a TestCase is its result too. pytest drops the exception that `expectedFailure` hands to it."""
    original = getattr(item, "addExpectedFailure", None)

    def add(case: object, info: Any, *rest: object, **keywords: object) -> None:
        if isinstance(info, tuple):  # Twisted has a class of its own
            tell(info[1])
        original(case, info, *rest, **keywords)  # type: ignore[misc]

    if original:
        vars(item)["addExpectedFailure"] = add
    try:
        yield
    finally:
        vars(item).pop("addExpectedFailure", None)


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen, queue = {id(error)}, [error]
    for each in queue:
        yield each
        for other in (
            each.__cause__,
            each.__context__,
            *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()),
        ):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                queue.append(other)
