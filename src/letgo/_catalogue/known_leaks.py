"""Leaks in released libraries. Each was confirmed by running the release."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class KnownLeak(NamedTuple):
    package: str
    module: str  # whose __version__ tells the release
    versions: str  # the releases that leak, for people
    file: str  # the end of the path of the function whose frame or object is in the leak
    function: str  # its qualified name, or the start of it
    remedy: str
    fixed: tuple[int, ...] = ()  # the release from which none leaks, if there is one
    on_import: bool = False  # it happens once in a process, whatever the program does right

    def may_be_in(self, versions: Mapping[str, str]) -> bool:
        release = re.match(r"\d{1,9}(\.\d{1,9})*", versions.get(self.module, ""))
        return not (self.fixed and release) or tuple(map(int, release[0].split("."))) < self.fixed


KNOWN_LEAKS = (
    KnownLeak(
        "torch",
        "torch",
        "2.11 to 2.13",
        "torch/fx/_symbolic_trace.py",
        "wrap",
        "It happens once, when torch._dynamo is first imported; `import torch._dynamo` at start-up avoids it.",
        on_import=True,
    ),
    KnownLeak(
        "nvidia-cutlass-dsl",
        "cutlass",
        "4.6.0 to 4.6.2, and 4.7.0",
        "cutlass/cutlass_dsl/cutlass.py",
        "CuTeDSL.",
        "It is fixed in 4.6.3 and 4.7.1.",
        (4, 7, 1),
    ),
    KnownLeak("apache-tvm-ffi", "tvm_ffi", "0.1.5", "tvm_ffi/error.py", "", "It is fixed in 0.1.6.", (0, 1, 6)),
    KnownLeak(
        "tilelang",
        "tilelang",
        "0.1.6.post2",
        "tilelang/3rdparty/tvm/python/tvm/script/parser/core/utils.py",
        "inspect_function_capture",
        "It is fixed in 0.1.7.",
        (0, 1, 7),
    ),
    KnownLeak(
        "torchmetrics",
        "torchmetrics",
        "1.9.0",
        "torchmetrics/metric.py",
        "Metric.__init__",
        "Every metric refers to itself. Make it once, or call its `reset()` before you drop it.",
    ),
    KnownLeak(
        "diffusers",
        "diffusers",
        "0.43.0",
        "diffusers/hooks/hooks.py",
        "HookRegistry.",
        "A module with offloading or casting hooks refers to itself. Call `gc.collect()` after you drop the model.",
    ),
    KnownLeak(
        "sentence-transformers",
        "sentence_transformers",
        "6.3.0",
        "sentence_transformers/base/model_card.py",
        "BaseModelCardData.register_model",
        "A model and its card refer to each other. Set `model.model_card_data.model = None` before you drop it.",
    ),
)


def known_leak(file: str, function: str) -> KnownLeak | None:
    for leak in KNOWN_LEAKS:
        if f"/{file}".endswith(f"/{leak.file}") and function.startswith(leak.function):
            return leak
    return None
