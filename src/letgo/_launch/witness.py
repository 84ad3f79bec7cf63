"""In each Python process of a trial run of `letgo fix`: steadies it, ends it early, and records what it computes."""

import atexit
import contextlib
import functools
import json
import os
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from letgo._capture.backends.torch_cuda import is_capturing_graph
from letgo._capture.backends.torch_private import is_loader_worker, keep_from_compiler
from letgo._capture.digests import checksum, contents, tensor_digest
from letgo._capture.identity import this_process
from letgo._capture.imports import when_imported
from letgo._formats.records import from_plain
from letgo._session.steps import on_step
from letgo._tracing.lifetimes.muting import muted

VARIABLE = "LETGO_TRIAL"
SUFFIX = ".values"


@dataclass(frozen=True)
class TrialSettings:
    folder: str  # for the records
    steps: int  # after which the program is ended; 0 lets it finish
    seed: int  # of the generators that the program leaves unseeded
    exact_kernels: bool  # torch uses only deterministic algorithms

    def environment(self) -> dict[str, str]:
        workspace = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if self.exact_kernels else {}
        return {VARIABLE: json.dumps(asdict(self)), **workspace}


def watch_as_inherited() -> "Witness":
    return Witness(from_plain(TrialSettings, json.loads(os.environ[VARIABLE]), VARIABLE))  # its hooks keep it alive


class Witness:
    def __init__(self, settings: TrialSettings) -> None:
        self._settings, self._steps = settings, 0
        self._hooks = contextlib.ExitStack()
        if settings.steps:
            self._hooks.enter_context(on_step(self._on_step))
        _seed(settings.seed + this_process().rank)
        when_imported("torch", self._on_torch)
        atexit.register(self._at_exit)

    def note(self, kind: str, value: str = "") -> None:
        """Written at once, since a worker may end without its exit handlers."""
        path = os.path.join(self._settings.folder, f"{this_process().rank}-{os.getpid()}{SUFFIX}")
        with open(path, "a", encoding="ascii") as file:
            file.write(json.dumps([kind, value]) + "\n")

    def note_variables(self, namespace: Mapping[str, object], scalars: bool) -> None:
        variables = ((name, value) for name, value in list(namespace.items()) if not name.startswith("__"))
        with muted():
            self.note("variables", json.dumps({k: v for pair in variables for k, v in contents(*pair, scalars)}))

    def _on_step(self) -> None:
        self._steps += 1
        if self._steps >= self._settings.steps:
            raise SystemExit(0)

    def _on_torch(self, torch: Any) -> None:
        if self._settings.exact_kernels:
            torch._C._set_deterministic_algorithms(True)  # the public function imports the compiler
            torch.backends.cudnn.deterministic = True
        keep_from_compiler(self._on_step.__code__)
        from torch.optim.optimizer import register_optimizer_step_post_hook

        keep_from_compiler(self._after_step.__code__)
        # It goes before the hook that ends the program, or the last step would not be compared.
        handle = register_optimizer_step_post_hook(self._after_step)
        handle.hooks_dict_ref().move_to_end(handle.id, last=False)
        torch.autograd.backward = self._noting_losses(torch.autograd.backward)

    def _noting_losses(self, backward: Callable[..., None]) -> Callable[..., None]:
        def noting(tensors: Any, *args: Any, **kwargs: Any) -> None:
            if not is_capturing_graph():
                for loss in tensors if isinstance(tensors, list | tuple) else [tensors]:
                    with muted():
                        self.note("losses", tensor_digest(loss))
            backward(tensors, *args, **kwargs)

        keep_from_compiler(noting.__code__)
        return functools.wraps(backward)(noting)

    def _after_step(self, optimizer: Any, args: object, kwargs: object) -> None:
        if not is_capturing_graph():
            with muted():
                self.note("weights", checksum(one for group in optimizer.param_groups for one in group["params"]))

    def _at_exit(self) -> None:
        if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            self.note("gpu")
        if not is_loader_worker():
            self.note_variables(vars(sys.modules["__main__"]), scalars=False)  # a number counts once it is output


def _seed(seed: int) -> None:
    def seed_numpy(module: Any) -> None:
        module.seed(seed)
        module.bit_generator.randbits = random.Random(seed).getrandbits  # the entropy of `default_rng()`

    when_imported("random", lambda module: module.seed(seed))
    when_imported("numpy.random", seed_numpy)
    when_imported("torch", lambda torch: torch.manual_seed(seed))
