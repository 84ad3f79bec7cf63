"""Counts once a buffer that two libraries share, through DLPack, `.numpy()` or the buffer protocol."""

from collections import defaultdict
from operator import gt, sub

from letgo._capture.backends.base import BORROWED_STORAGE, mark_if_view
from letgo._capture.draft import Draft


def merge_shared_buffers(draft: Draft) -> None:
    # The walk has already left out of a crowd's total what lies within another buffer.
    buffers = [node for node in draft.buffers if draft.counts[node] == 1]
    groups = _overlapping(draft, buffers) if _any_overlap(draft, buffers) else []
    if not groups:
        return
    referrers, borrowers = defaultdict(list), set()
    for edge in draft.edges:
        if edge.via == "storage" or edge.name in ("base", "_base"):
            referrers[edge.target].append(edge.source)
        if edge.name == "lender":
            borrowers.add(edge.source)
    for group in groups:
        start = draft.addresses[group[0]]
        end = max(draft.addresses[node] + draft.sizes[node] for node in group)
        largest = draft.labels[max(group, key=lambda node: (draft.sizes[node], draft.labels[node].type == "torch"))]
        _link_to_lender(draft, [node for node in group if node not in borrowers], referrers)
        _link_slices(draft, group, end - start)
        whole = draft.add_buffer(largest.type, largest.name, start, end - start)
        # Any of the libraries may be the one whose allocator counts it.
        sharers = " ".join(sorted({draft.labels[node].type for node in group}))
        draft.labels[whole] = draft.labels[whole]._replace(module=sharers)
        for node in group:
            draft.labels[node], draft.sizes[node] = BORROWED_STORAGE, 0
            draft.link(node, whole, via="storage")
            for array in referrers[node]:
                mark_if_view(draft, array, whole)


def _any_overlap(draft: Draft, buffers: list[int]) -> bool:
    """A quick look, which pays no heed to devices."""
    order = sorted(buffers, key=draft.addresses.__getitem__)
    starts = list(map(draft.addresses.__getitem__, order))
    return any(map(gt, map(draft.sizes.__getitem__, order), map(sub, starts[1:], starts)))


def _overlapping(draft: Draft, buffers: list[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    labels, sizes = draft.labels, draft.sizes
    device, end, first = "", 0, 0
    for place, start, node in sorted([(labels[n].name, draft.addresses[n], n) for n in buffers]):
        if place != device or start >= end:
            device, end, first = place, start + sizes[node], node
            continue
        if not groups or groups[-1][0] != first:
            groups.append([first])
        groups[-1].append(node)
        end = max(end, start + sizes[node])
    return groups


def _link_slices(draft: Draft, group: list[int], size: int) -> None:
    """A slice of a storage holds the whole one from C++, as each tensor that safetensors loads holds its file."""
    whole = next((node for node in group if draft.sizes[node] == size and draft.excess[node] > 0), None)
    if whole is not None:
        for part in [node for node in group if node != whole][: draft.excess[whole]]:
            draft.link(part, whole, via="storage")


def _link_to_lender(draft: Draft, group: list[int], referrers: dict[int, list[int]]) -> None:
    """A borrower holds the lender's array from C, which shows as a reference that nothing explains."""
    for lender in group:
        arrays = list(referrers[lender])
        arrays += [view for array in arrays for view in referrers[array]]
        lent = [array for array in arrays for _ in range(min(draft.excess[array], len(group)))]
        if lent:
            for borrower, array in zip((node for node in group if node != lender), lent, strict=False):
                draft.link(borrower, array, "lender")
            return
