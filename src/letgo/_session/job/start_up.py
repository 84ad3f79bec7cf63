"""Tells the rises that every model starts with from a pile. They would prompt a dozen captures."""

from itertools import pairwise

from letgo._capture.stacks import Activation, read_stacks
from letgo._model import _clock

_MODULE = "torch.nn.modules.module"
# These initialise or load weights, or make their gradients and the optimizer's state.
_BUILDERS = frozenset({
    "torch.nn.init", "torch.serialization", "transformers.modeling_utils", "diffusers.models.modeling_utils",
    "torch.autograd.graph", "torch.optim.optimizer",
})  # fmt: skip
_FIRST_PASS_SECONDS = 15.0  # a longer one may have the program's main loop in it


class StartUp:
    def __init__(self) -> None:
        self._first_passes: dict[tuple[str, int], tuple[int, float]] = {}  # by forward(): its frame, and when it began

    def is_under_way(self) -> bool:
        """Ask at each tick. A GPU loads its kernels in a model's first pass, which is then slow enough to be seen."""
        stacks = read_stacks().values()
        passes = [self._is_in_first_pass(stack) for stack in stacks]
        return any(passes) or any(_builds(call) for stack in stacks for call in stack)

    def _is_in_first_pass(self, stack: list[Activation]) -> bool:
        calls = (inner for outer, inner in pairwise(reversed(stack)) if _calls_forward(outer, inner))
        if (forward := next(calls, None)) is None:
            return False
        name, now = (forward.code.co_filename, forward.code.co_firstlineno), _clock.monotonic()
        if name not in self._first_passes:
            self._first_passes[name] = forward.frame_id, now
            return True
        frame_id, began = self._first_passes[name]
        is_same = forward.was_seen and forward.frame_id == frame_id
        if not is_same:
            self._first_passes[name] = 0, began
        return is_same and now - began < _FIRST_PASS_SECONDS


def _calls_forward(outer: Activation, inner: Activation) -> bool:
    return outer.module == _MODULE != inner.module and outer.code.co_name in ("_call_impl", "inner")


def _builds(call: Activation) -> bool:
    return call.module in _BUILDERS or (call.module, call.code.co_name) == (_MODULE, "_apply")  # as in `.to(device)`
