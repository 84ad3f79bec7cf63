"""Finds where PyTorch keeps things in its C++ objects, by making small ones and looking for known values."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from letgo._capture import _heap
from letgo._capture.labels import loaded

_HEAD, _WORD = object.__basicsize__, 8
_OBJECT_WORDS = 128  # more than precede any field that is looked for
_VERSION = 7  # what a version counter is brought to, so that no other count looks like it


class Layout(NamedTuple):
    """Offsets and sizes in bytes, as in native/heap/heap.h. 0 stands for unknown."""

    impl: int = 0  # in a tensor's Python object
    storage_impl: int = 0  # in a storage's
    tensor_object: int = 0  # in TensorImpl, as are the next three
    sizes: int = 0
    numel: int = 0
    version: int = 0
    counts_uses: int = 0  # 1 if it is known when C++ holds a reference to a tensor's Python object
    borrow_flag: int = 0  # in that object, before torch 2.10: set once C++ has taken the last reference to it
    deleter: int = 0  # the address of that of a storage which borrows from a Python object
    buffer_manager: int = 0  # the address that marks frombuffer()'s closure
    array_manager: int = 0  # and from_numpy()'s
    grad: int = 0  # in AutogradMeta, as are the next two
    grad_fn: int = 0
    base: int = 0
    edges: int = 0  # in Node, as are the next six but for the size
    edge_size: int = 0
    node_object: int = 0
    variable: int = 0
    post_hooks: int = 0
    pre_hooks: int = 0
    tensor_hooks: int = 0
    context_object: int = 0  # in the Node of a custom Function
    context_node: int = 0  # in its `ctx`, as is the next
    context_saved: int = 0
    saved_size: int = 0  # of SavedVariable
    saved_hooks: int = 0  # in it
    pack: int = 0  # in those hooks, as are the next two
    unpack: int = 0
    packed: int = 0


def probe_layout(torch: Any) -> tuple[Layout | None, list[str]]:
    """The layout, or None if not even storages can be read, and what is missing from it."""
    layout, missing = Layout(), []
    probes: dict[str, Callable[[Any, Layout], Layout]] = {
        "storage fields": _probe_tensors,
        "tensor use counts": _probe_use_counts,
        "autograd graph": _probe_graph,
        "autograd hooks": _probe_hooks,
        "saved tensors": _probe_saved,
        "hooks of saved tensors": _probe_saved_hooks,
    }
    with unobserved(torch), torch.inference_mode(False), torch.enable_grad():
        for subject, probe in probes.items():
            try:
                layout = probe(torch, layout)
            except (AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError):
                missing.append(subject)
    return layout if layout.impl else None, missing


@contextmanager
def unobserved(torch: Any) -> Iterator[None]:
    """Keep tensor subclasses and modes from running on each accessor."""
    with ExitStack() as stack:
        for name in ("DisableTorchFunction", "_DisableTorchDispatch", "_DisableFuncTorch"):
            if hasattr(torch._C, name):
                stack.enter_context(getattr(torch._C, name)())
        yield


def code_of(dtype_or_device: object) -> int:
    """The byte by which C++ knows a dtype, or a device's type."""
    return _word(id(dtype_or_device), _HEAD) & 0xFF


def use_count(tensor: int, layout: Layout) -> int:
    """Of the C++ object of the tensor at this address, which may be gone."""
    counts = [count for impl in _heap.peek(tensor + layout.impl, 1) for count in _heap.peek(impl + _WORD, 1)]
    return sum(counts) & 0x7FFFFFFF


def _words(address: int) -> tuple[int, ...]:
    return _heap.peek(address, _OBJECT_WORDS)


def _word(address: int, offset: int) -> int:
    return _heap.peek(address + offset, 1)[0]


def _offset_of(address: int, *run: int) -> int:
    """Of the first place where the object has these words in a row."""
    words = _words(address)
    return _WORD * next(at for at in range(len(words)) if words[at : at + len(run)] == run)


def _offset_of_object(address: int, box: object) -> int:
    """Of a pointer to a Python object, whose lowest bit may be a flag."""
    return _WORD * [word & ~1 for word in _words(address)].index(id(box))


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("another layout")


def _leaf(torch: Any) -> Any:
    return torch.zeros(2, dtype=torch.float32, device="cpu", requires_grad=True)


def _autograd_meta(tensor: Any) -> int:
    return _word(tensor._cdata, 3 * _WORD)


def _node(grad_fn: Any) -> int:
    return _word(id(grad_fn), _HEAD)


def _probe_tensors(torch: Any, layout: Layout) -> Layout:
    tensor = torch.zeros(38, dtype=torch.int16, device="cpu")[5:].view(3, 11)
    impl, storage = tensor._cdata, tensor.untyped_storage()
    _require(_word(impl, 2 * _WORD) == storage._cdata)
    _require((_word(storage._cdata, 2 * _WORD), _word(storage._cdata, 6 * _WORD)) == (storage.data_ptr(), 76))
    numel = _offset_of(impl, tensor.storage_offset(), tensor.numel()) + _WORD
    _require(_word(impl, numel + _WORD) & 0xFFFFFF == code_of(tensor.dtype) | code_of(tensor.device) << 16)
    for _ in range(_VERSION):
        tensor.add_(1)
    counts = [_heap.peek(word, 3)[2:] for word in _words(impl)]
    return layout._replace(
        impl=_offset_of(id(tensor), impl),
        storage_impl=_offset_of(id(storage), storage._cdata),
        tensor_object=_offset_of_object(impl, tensor),
        sizes=_offset_of(impl, tensor.dim(), *tensor.shape),
        numel=numel,
        version=_WORD * [found and found[0] & 0xFFFFFFFF for found in counts].index(_VERSION),
        **_probe_borrowing(torch),
    )


def _probe_borrowing(torch: Any) -> dict[str, int]:
    """Empty where a std::function is laid out otherwise than in libstdc++."""
    memory = bytearray(8)
    probes = {"buffer_manager": (torch.frombuffer(memory, dtype=torch.uint8), memory)}
    with suppress(KeyError, RuntimeError):  # torch runs without NumPy, and with one that it cannot use
        array = loaded("numpy")["zeros"](1)
        probes["array_manager"] = torch.from_numpy(array), array
    found: dict[str, int] = {}
    for field, (tensor, lender) in probes.items():
        data, deleter, context = _words(tensor.untyped_storage()._cdata)[2:5]
        closure = _words(context)
        if closure[:2] == (data, id(lender)):
            found |= {"deleter": deleter, field: closure[3]}
    return found


def _probe_use_counts(torch: Any, layout: Layout) -> Layout:
    tensor = torch.empty(2, device="cpu")
    before = sys.getrefcount(tensor)
    view = tensor.view(2)
    _require(tensor._use_count() == 2 and view._base is tensor)
    if sys.getrefcount(tensor) == before + 1:
        return layout._replace(counts_uses=1)
    address, impl, flag = id(tensor), tensor._cdata, layout.impl - _WORD
    _require(flag >= _HEAD and layout.storage_impl == layout.impl and not _word(address, flag) & 0xFF)
    del tensor
    _require((_word(address, 0), _word(address, flag) & 0xFF, _word(impl, _WORD) & 0xFFFFFFFF) == (1, 1, 1))
    return layout._replace(counts_uses=1, borrow_flag=flag)


def _probe_graph(torch: Any, layout: Layout) -> Layout:
    leaf, other = _leaf(torch), _leaf(torch)
    leaf.grad = torch.zeros_like(leaf)
    total = leaf + other  # which saves nothing, and so calls none of the program's hooks
    view, grad_fn = total.view(2), total.grad_fn
    node, (first, second) = _node(grad_fn), (following for following, _ in grad_fn.next_functions)
    words = _words(node)
    at = next(at for at, word in enumerate(words) if _heap.peek(word, 1) == (_node(first),))
    edge_size = (words[at + 1] - words[at]) // 2
    _require(_word(words[at], edge_size) == _node(second))
    return layout._replace(
        grad=_offset_of(_autograd_meta(leaf), leaf.grad._cdata),
        grad_fn=_offset_of(_autograd_meta(total), node),
        base=_offset_of(_autograd_meta(view), total._cdata),
        edges=at * _WORD,
        edge_size=edge_size,
        node_object=_offset_of_object(node, grad_fn),
        variable=_offset_of(_node(first), leaf._cdata),
    )


def _probe_hooks(torch: Any, layout: Layout) -> Layout:
    """Each list of hooks is the vector that goes from empty to one item."""
    output = _leaf(torch).clone()
    grad_fn, offsets = output.grad_fn, []
    for register in (grad_fn.register_hook, grad_fn.register_prehook, output.register_hook):
        before = _words(_node(grad_fn))
        table = register(len).hooks_dict_ref()
        after = _words(_node(grad_fn))
        at = next(at for at in range(len(after) - 2) if not before[at] and after[at + 1] == after[at] + _WORD)
        _require(_word(_word(after[at], 0), _WORD) == id(table))
        offsets.append(at * _WORD)
    return layout._replace(post_hooks=offsets[0], pre_hooks=offsets[1], tensor_hooks=offsets[2])


@cache  # a class that is dropped would be garbage in the next capture
def _saving_function(torch: Any) -> Any:
    def forward(context: Any, tensor: Any) -> Any:
        context.save_for_backward(tensor, tensor)
        return tensor.clone()

    return type("LayoutProbe", (torch.autograd.Function,), {"forward": staticmethod(forward), "__module__": __name__})


def _saving_output(torch: Any, pack: Callable[[Any], object], unpack: Callable[[Any], object]) -> Any:
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):  # which also keeps the program's own from running
        return _saving_function(torch).apply(_leaf(torch))


def _probe_saved(torch: Any, layout: Layout) -> Layout:
    _require(layout.edges)
    output = _saving_output(torch, lambda tensor: None, lambda packed: packed)
    context, node = output.grad_fn, _word(_autograd_meta(output), layout.grad_fn)
    first, second = (_word(id(saved), _HEAD) for saved in context._raw_saved_tensors)
    return layout._replace(
        context_object=_offset_of_object(node, context),
        context_node=_offset_of(id(context), node),
        context_saved=_offset_of(id(context), first),
        saved_size=second - first,
    )


def _probe_saved_hooks(torch: Any, layout: Layout) -> Layout:
    _require(layout.saved_size)
    packed = [None]
    parts = {"pack": lambda tensor: packed, "unpack": lambda packed: packed}
    output = _saving_output(torch, *parts.values())
    saved = _words(_word(id(output.grad_fn), layout.context_saved))[: layout.saved_size // _WORD]
    wanted = {name: id(part) for name, part in (*parts.items(), ("packed", packed))}
    at = next(at for at, word in enumerate(saved) if _heap.peek(word, 2)[1:] == (wanted["pack"],))
    return layout._replace(saved_hooks=at * _WORD, **{name: _offset_of(saved[at], one) for name, one in wanted.items()})
