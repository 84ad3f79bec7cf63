"""The private PyTorch APIs that read tensors. Each is probed once; what a version lacks goes into `missing`."""

import _thread
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, filterfalse, repeat, tee
from operator import attrgetter
from types import CodeType
from typing import Any

from letgo._capture import _heap
from letgo._capture.backends.torch_layout import PeekedLayout, UnknownLayout
from letgo._capture.labels import class_namespace, lineage, loaded

_HEAD = object.__basicsize__
_WORD = 8
_SAVED = attrgetter("data", "unpack_hook")


def keep_from_compiler(code: CodeType) -> None:
    """Stop torch.compile from compiling this code, and what it calls, when it runs inside a compiled region."""
    hooks = getattr(getattr(loaded("torch").get("_C"), "_dynamo", None), "eval_frame", None)
    if hooks is not None and hasattr(hooks, "set_code_exec_strategy"):
        skip = hooks._FrameAction.SKIP
        hooks.set_code_exec_strategy(code, hooks._FrameExecStrategy(skip, skip))


def is_loader_worker() -> bool:
    return loaded("torch.utils.data._utils.worker").get("_worker_info") is not None


def _is_foreign_thread() -> bool:
    """Whether `threading` did not start it. current_thread() would leave a record of it behind."""
    threading = loaded("threading")
    thread = threading["_active"].get(_thread.get_ident())
    return thread is None or type(thread) is threading["_DummyThread"]


def _with_ids(field: Any, tensors: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    first, second = tee(tensors)
    return zip(map(id, first), map(field.__get__, second), strict=False)


class Internals:
    def __init__(self, torch: Any) -> None:
        self._torch, self._c = torch, torch._C
        self.missing: list[str] = []
        self.tensor_type = getattr(self._c, "TensorBase", None) or self._c._TensorBase
        self.storage_type = self._c.StorageBase
        self.context_type = self._c._FunctionBase
        self.node_type = self._c._functions.AccumulateGrad
        self._saved_names: dict[int, tuple[list[str], list[str]]] = {}
        engine = loaded("torch.autograd.graph").get("_engine_run_backward")
        self._engine_code = getattr(engine, "__code__", None)
        with self.unobserved(), torch.inference_mode(False), torch.enable_grad():
            peeked = self._probe("storage fields", lambda: PeekedLayout(torch, self.tensor_type))
            self.layout: UnknownLayout = peeked or UnknownLayout(torch, self.tensor_type)
            self.counts_uses = self._probe("tensor use counts", self._counts_tensor_uses)
            self._reads_saved = self._probe("saved tensors", lambda: hasattr(self._c._autograd.SavedTensor, "data"))
            self._hook_lists = self._probe("autograd hooks", self._find_hook_lists) or {}

    def _probe(self, what: str, probe: Any) -> Any:
        try:
            result = probe()
        except (AttributeError, RuntimeError, LookupError, TypeError, ValueError, StopIteration):
            result = None
        if not result:
            self.missing.append(what)
        return result

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """Keep tensor subclasses and modes from running on each accessor."""
        with ExitStack() as stack:
            for name in ("DisableTorchFunction", "_DisableTorchDispatch", "_DisableFuncTorch"):
                if hasattr(self._c, name):
                    stack.enter_context(getattr(self._c, name)())
            yield

    # Tensors.

    def sparse_parts(self, tensor: Any, layout: str) -> list[Any]:
        base = self.tensor_type
        # Autograd would make views of the parts, which it refuses for those made in inference mode.
        with getattr(self._c, "_AutoDispatchBelowADInplaceOrView", self._torch.no_grad)():
            if layout == "torch.sparse_coo":
                return [base._indices(tensor), base._values(tensor)]
            if layout in ("torch.sparse_csr", "torch.sparse_bsr"):
                return [base.crow_indices(tensor), base.col_indices(tensor), base.values(tensor)]
            return [base.ccol_indices(tensor), base.row_indices(tensor), base.values(tensor)]

    def _counts_tensor_uses(self) -> bool:
        """Whether C++ holds one reference to a tensor's Python object while it uses the tensor (2.10 and later)."""
        probe = self._torch.empty(2, device="cpu")
        before = sys.getrefcount(probe)
        view = probe.view(2)
        return bool(sys.getrefcount(probe) == before + 1 and probe._use_count() == 2 and view._base is probe)

    def base_of(self, tensor: Any) -> Any:
        return self.tensor_type._base.__get__(tensor)

    def is_leaf(self, tensor: Any, base: Any) -> bool:
        """torch answers by asking for the grad_fn, so a view is asked only as in `grad_fns`, or if it has none."""
        asked: Iterable[Any] = [tensor]
        if base is not None and self.tensor_type.requires_grad.__get__(base):
            asked = filterfalse(self.tensor_type._version.__get__, asked)
        try:
            return any(map(self.tensor_type.is_leaf.__get__, asked))
        except RuntimeError:  # its base was changed in place, and then detached
            return False

    def version(self, tensor: Any) -> int:
        try:
            return int(self.tensor_type._version.__get__(tensor))
        except RuntimeError:
            return 0  # inference tensors have none

    def revision(self, tensor: Any) -> tuple[int, ...]:
        """Changes with the tensor or its gradient. It is read after every line, so it has to be quick."""
        with self._c.DisableTorchFunction():
            pairs = self.grads([tensor] * self.is_leaf(tensor, self.base_of(tensor))) or []
            return self.version(tensor), *(grad._cdata + self.version(grad) for _, grad in pairs if grad is not None)

    def grads(self, tensors: list[Any]) -> list[tuple[int, Any]] | None:
        """(id, gradient) for each, or None while a backward pass or an assignment may be freeing one."""
        return self._between_backwards(_with_ids(self.tensor_type.grad, tensors), ("grad", "_grad"))

    def grad_fns(self, tensors: list[Any], views: list[Any]) -> list[tuple[int, Any]] | None:
        """(id, node) for each, or None while another thread may be freeing one.

        After a change in place, torch rebuilds a view's node or raises, under a lock whose holder may want the GIL.
        So a view is asked only straight after its version is seen to be 0. Its base leads to the same graph.
        """
        unchanged = filterfalse(self.tensor_type._version.__get__, views)
        pairs = _with_ids(self.tensor_type.grad_fn, chain(tensors, unchanged))
        return _heap.drain_unless_racing(pairs, None, 0, (), ("detach_",))

    def tensor_hooks(self, tensor: Any) -> list[Any]:
        names = "_backward_hooks", "_post_accumulate_grad_hooks"
        hooks = (getattr(self.tensor_type, name).__get__(tensor) for name in names if hasattr(self.tensor_type, name))
        return [table for table in hooks if table is not None]

    # Autograd nodes.

    def is_node(self, kind: type) -> bool:
        if issubclass(kind, self.tensor_type):
            return False
        if id(kind) in self._saved_names or issubclass(kind, self.context_type):
            return True
        return "_register_hook_dict" in class_namespace(kind)

    def _between_backwards(self, values: Iterator[Any], attributes: tuple[str, ...] = ()) -> list[Any] | None:
        """Drain an iterator that is all C, or give None while another thread's backward frees what it reads."""
        # On a device's thread, one of the threads in backward() is only waiting for this one.
        awaited = self._c._current_graph_task_id() != -1 and _is_foreign_thread()
        return _heap.drain_unless_racing(values, self._engine_code, int(awaited), attributes, ())

    def can_save(self, node: Any) -> bool:
        """Whether nodes of its type have saved tensors that can be read."""
        return bool(self._reads_saved) and any(self._saved_attributes(node))

    def saved(self, node: Any) -> list[tuple[str, Any, Any]] | None:
        """(name, tensor or packed object, unpack hook). The caller holds the node: without it, this would crash."""
        singles, lists = self._saved_attributes(node)
        saved: list[tuple[str, Any, Any]] = []
        for name in singles + lists:
            raw: Iterator[Any] = map(getattr, repeat(node), [name])
            try:
                pairs = self._between_backwards(map(_SAVED, chain.from_iterable(raw) if name in lists else raw))
            except RuntimeError:
                continue  # freed by a backward pass
            if pairs is None:
                return None
            saved += [(name.removeprefix("_raw_"), data, hook) for data, hook in pairs if data is not None]
        return saved

    def _saved_attributes(self, node: Any) -> tuple[list[str], list[str]]:
        if issubclass(type(node), self.context_type):
            return [], ["_raw_saved_tensors"]
        if id(type(node)) not in self._saved_names:
            names = [n for kind in lineage(type(node)) for n in class_namespace(kind) if n.startswith("_raw_saved_")]
            lists = [name for name in names if self._is_list(node, name)]
            self._saved_names[id(type(node))] = [name for name in names if name not in lists], lists
        return self._saved_names[id(type(node))]

    @staticmethod
    def _is_list(node: Any, name: str) -> bool:
        try:
            return isinstance(getattr(node, name), tuple)
        except RuntimeError:
            return True  # only a list raises once it is freed

    def _find_hook_lists(self) -> dict[int, int]:
        """Offset in a Node → the class of hook kept there, found by adding hooks and seeing what changes."""
        output = self._torch.zeros(1, device="cpu", requires_grad=True).clone()
        node = output.grad_fn
        start, lists = _heap.peek(id(node) + _HEAD, 1)[0], {}
        for register in (node.register_hook, node.register_prehook, output.register_hook):
            before = _heap.peek(start, 40)
            table = register(len).hooks_dict_ref()
            after = _heap.peek(start, 40)
            word = next(at for at in range(38) if not any(before[at : at + 3]) and after[at + 1] == after[at] + _WORD)
            kind, address = _heap.pointees(start + word * _WORD)[0]
            if address == id(table):
                lists[word * _WORD] = kind
        return lists

    def hook_tables(self, node: Any) -> list[int]:
        """The ids of a built-in node's dicts of hooks, which the collector does not see while the node is shared."""
        start = _heap.peek(id(node) + _HEAD, 1)[0]
        lists = self._hook_lists.items() if start else ()
        return [table for offset, wanted in lists for kind, table in _heap.pointees(start + offset) if kind == wanted]
