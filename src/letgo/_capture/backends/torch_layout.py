"""Reads tensors' C++ objects in place, for `torch_private`.

untyped_storage() would leave a wrapper that adds a use, and data_ptr() would copy a lazy clone.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import compress, repeat
from typing import Any, NamedTuple

from letgo._capture import _heap
from letgo._capture.labels import loaded

_HEAD, _WORD = object.__basicsize__, 8
_CPU, _CUDA = 0, 1


class Storages(NamedTuple):
    """Columns, with a row for each tensor or wrapper that was asked about."""

    handles: list[int]  # what identifies a storage; 0 for a tensor that has none of its own
    addresses: list[int]
    sizes: list[int]  # 0 where there is no memory
    devices: list[str]
    uses: list[int]  # 0 if unknown


class Traits(NamedTuple):
    """Columns, with a row for each tensor."""

    likes: list[int]  # a row that has the same class, dtype, shape and device, which may be its own
    uses: list[int]  # C++ references, the Python object's included
    in_autograd: list[int]  # 0 only if it has no base, gradient or grad_fn


class UnknownLayout:
    """Asks torch, where its objects do not look as expected."""

    def __init__(self, torch: Any, tensor_type: Any) -> None:
        self._c, self._tensor = torch._C, tensor_type

    def traits(self, tensors: list[Any]) -> Traits:
        uses = list(map(getattr(self._tensor, "_use_count", lambda _: 1), tensors))
        return Traits(list(range(len(tensors))), uses, [1] * len(tensors))

    def storages(self, tensors: list[Any]) -> Storages:
        return self.wrapped(list(map(self._wrapper, tensors)))

    def wrapped(self, wrappers: list[Any]) -> Storages:
        """A wrapper is a storage's Python object."""
        columns: tuple[list[Any], ...] = [], [], [], [], []
        for wrapper in wrappers:
            row = 0, 0, 0, "", 0
            with suppress(RuntimeError):  # a fake or wrapper tensor's has no data to point to
                if wrapper is not None and (address := wrapper.data_ptr()):
                    row = wrapper._cdata, address, wrapper.nbytes(), str(wrapper.device), 0
            for column, value in zip(columns, row, strict=True):
                column.append(value)
        return Storages(*columns)

    def lenders(self, tensors: list[Any]) -> list[tuple[int, Any]]:
        """(handle, object) for each storage that from_numpy() or frombuffer() made over that object's memory."""
        return []

    def _wrapper(self, tensor: Any) -> Any:
        with suppress(RuntimeError):
            return self._tensor.untyped_storage(tensor) if self._c._has_storage(tensor) else None


class PeekedLayout(UnknownLayout):
    def __init__(self, torch: Any, tensor_type: Any) -> None:
        """Raises a ValueError unless peeking at some probes gives what torch says of them."""
        super().__init__(torch, tensor_type)
        shapes_and_types = ((3, 11), torch.uint8), ((3, 11), torch.float32), ((11, 3), torch.uint8)
        plain, *others = (torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in shapes_and_types)
        view, wrapper = plain.view(3, 11), plain.untyped_storage()
        self._to_impl, self._to_storage = _offset_of_impl(plain), _offset_of_impl(wrapper)
        # The number of dimensions comes before the sizes, and the number of elements before the dtype.
        words = _heap.peek(plain._cdata, 22)
        self._to_sizes, self._to_dtype = (
            _WORD * _positions((2, 3, 11), words)[0],
            _WORD * (_positions((0, 33), words)[-1] + 2),
        )
        row = wrapper._cdata, plain.data_ptr(), 33, "cpu", self._c._storage_Use_Count(wrapper._cdata)
        # No pointer is followed before it is known to be one.
        if words[2] != wrapper._cdata or self.storages([view]) != tuple([each] for each in row):
            raise ValueError("another layout of storages")
        probes = [plain, view, *others, others[0].clone().requires_grad_()]
        if self.traits(probes) != ([0, 0, 2, 3, 2], super().traits(probes).uses, [0, 1, 0, 0, 1]):
            raise ValueError("another layout of tensors")
        self._borrowing = _deleter_and_managers(torch)

    def traits(self, tensors: list[Any]) -> Traits:
        return Traits(*_heap.tensor_traits(tensors, self._to_impl, self._to_sizes, self._to_dtype))

    def storages(self, tensors: list[Any]) -> Storages:
        return _named(_heap.tensor_storages(tensors, self._to_impl, True), tensors, self._tensor)

    def wrapped(self, wrappers: list[Any]) -> Storages:
        return _named(_heap.tensor_storages(wrappers, self._to_storage, False), wrappers, self._c.StorageBase)

    def lenders(self, tensors: list[Any]) -> list[tuple[int, Any]]:
        return _heap.tensor_lenders(tensors, self._to_impl, *self._borrowing) if self._borrowing else []


def _deleter_and_managers(torch: Any) -> tuple[int, int, int] | None:
    """How to tell the storages that borrow from an object. None where a std::function is laid out otherwise."""
    memory = bytearray(8)
    probes = [(torch.frombuffer(memory, dtype=torch.uint8), memory)]
    with suppress(KeyError, RuntimeError):  # torch runs without NumPy, and with one that it cannot use
        array = loaded("numpy")["zeros"](1)
        probes.append((torch.from_numpy(array), array))
    found = []
    for tensor, lender in probes:
        data, deleter, context = _heap.peek(tensor.untyped_storage()._cdata, 5)[2:]
        closure = _heap.peek(context, 4) if context != data else ()
        if closure[:2] == (data, id(lender)):
            found.append((deleter, closure[3]))
    return (*found[0], found[-1][1]) if found else None


def _offset_of_impl(owner: Any) -> int:
    return _HEAD + _WORD * _heap.peek(id(owner) + _HEAD, 2).index(owner._cdata)


def _positions(run: tuple[int, ...], words: tuple[int, ...]) -> list[int]:
    """There may be several, since the unused words between the sizes and the dtype may hold anything."""
    return [at for at in range(len(words)) if words[at : at + len(run)] == run]


def _named(columns: Iterable[list[int]], owners: list[Any], kind: Any) -> Storages:
    handles, addresses, sizes, codes, uses = columns
    names = {}
    for code in set(compress(codes, sizes)):
        owner = next(owner for owner, own, size in zip(owners, codes, sizes, strict=True) if size and own == code)
        names[code] = {_CPU: "cpu", _CUDA: f"cuda:{code >> 8}"}.get(code & 0xFF) or str(kind.device.__get__(owner))
    return Storages(handles, addresses, sizes, list(map(names.get, codes, repeat(""))), uses)
