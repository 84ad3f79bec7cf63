"""Short names for the contents of a program's values, by which two runs are compared."""

import ctypes
import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from letgo._capture.labels import loaded

UNREADABLE = "unreadable"
_MAX_DEPTH = 8
_MAX_OBJECTS = 20_000  # under one variable
_SCALARS = (bool, int, float, complex, str, bytes)
_CODE = (type, ModuleType, FunctionType, MethodType)


def digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def tensor_digest(tensor: Any) -> str:
    try:
        flat = _plain(tensor).cpu()
        size = flat.numel() * flat.element_size()
        data = (ctypes.c_char * size).from_address(flat.data_ptr()) if size else b""
        return f"{tensor.dtype}{list(tensor.shape)} {digest(data)}"
    except Exception:  # a tensor on the meta device, or a subclass with no data of its own
        return UNREADABLE


def checksum(tensors: Iterable[Any]) -> str:
    """Of their bits. It is summed on the device, so it is cheap enough for every weight at every step."""
    torch = loaded("torch")
    words = {1: torch["uint8"], 2: torch["int16"], 4: torch["int32"]}
    try:
        flats = map(_plain, tensors)
        sums = [flat.view(words[min(flat.element_size(), 4)]).sum(dtype=torch["int64"]) for flat in flats]
        return digest(repr([int(one) for one in sums]).encode())
    except Exception:
        return UNREADABLE


def contents(name: str, value: Any, scalars: bool) -> Iterator[tuple[str, str]]:
    """The path and digest of each tensor and array under a value. With `scalars`, of each number and string too."""
    tensor, array = loaded("torch").get("Tensor", ()), loaded("numpy").get("ndarray", ())
    number = loaded("numpy").get("generic", ())
    queue, seen = deque([(name, value, 0)]), set()
    for _ in range(_MAX_OBJECTS):
        if not queue:
            return
        path, value, depth = queue.popleft()
        kind = type(value)  # isinstance would ask a proxy, which may be dead
        if issubclass(kind, (*_SCALARS, number)):
            if scalars:
                yield path, digest(value) if kind is bytes else repr(value)[:200]
        elif issubclass(kind, tensor):
            yield path, tensor_digest(value)
            if value.is_leaf and value.grad is not None:
                yield f"{path}.grad", tensor_digest(value.grad)
        elif (issubclass(kind, array) or kind.__module__.startswith("jaxlib")) and hasattr(kind, "tobytes"):
            yield path, _array_digest(value)
        elif id(value) not in seen and depth < _MAX_DEPTH and not issubclass(kind, _CODE):
            seen.add(id(value))
            queue += ((path + edge, part, depth + 1) for edge, part in islice(_parts(value), _MAX_OBJECTS))


def _plain(tensor: Any) -> Any:
    tensor = tensor.detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    flat = tensor.to_dense().resolve_conj().resolve_neg().contiguous().view(-1)
    if flat.numel() and not flat.data_ptr():
        raise TypeError("it has no data of its own")
    return flat


def _array_digest(array: Any) -> str:
    try:
        return UNREADABLE if array.dtype.hasobject else f"{array.dtype}{list(array.shape)} {digest(array.tobytes())}"
    except Exception:  # JAX has given its buffer away
        return UNREADABLE


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    """Through the built-in types' own methods, so that none of the program's code runs."""
    kind = type(value)
    if issubclass(kind, dict):
        for place, (key, part) in enumerate(list(dict.items(value))):
            yield f"[{key!r}]" if type(key) in (str, int) else f"[#{place}]", part
    for base in list, tuple, deque:
        if issubclass(kind, base):
            yield from ((f"[{place}]", part) for place, part in enumerate(list(base.__iter__(value))))
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return
    yield from ((f".{name}", part) for name, part in attributes.items())
