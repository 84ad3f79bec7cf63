"""Runs the two forms on each rule's page: the bad one leaks and is reported, and the good one does neither."""

import ctypes
import gc
import re
import weakref

import pytest
import torch
from support import MIB, ROOT
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from letgo._lint.linter import lint_file
from letgo._lint.rules import RULES

CODES = [rule.code for rule in RULES]
NATIVE = "LG010"


@pytest.fixture(autouse=True)
def collector_off():
    gc.disable()
    yield
    gc.enable()


def forms(code):
    page = (ROOT / "docs" / "rules" / f"{code}.md").read_text(encoding="utf-8")
    return dict(re.findall(r"## (Bad|Good)\n\n```python\n(.*?)```", page, re.DOTALL))


def load(source):
    namespace = {}
    exec(source, namespace)
    return namespace["step"]


class LargeTensors(TorchFunctionMode):
    """Weak references to storages, since a saved activation may have no Python object."""

    def __init__(self):
        super().__init__()
        self.storages = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.nbytes >= MIB:
            self.storages.append(StorageWeakRef(result.untyped_storage()))
        return result


def leaks(source):
    step = load(source)
    with LargeTensors() as made:
        _result = step()
    assert made.storages
    return not all(storage.expired() for storage in made.storages)


@pytest.mark.parametrize("code", [code for code in CODES if code != NATIVE])
def test_only_the_bad_form_keeps_a_tensor(code):
    assert leaks(forms(code)["Bad"])
    assert not leaks(forms(code)["Good"])


class MallocInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


def malloc_growth(source):
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo.restype = MallocInfo
    step = load(source)
    before = mallinfo().fields
    step()
    after = mallinfo().fields
    mapped, in_use = 4, 7
    return after[mapped] + after[in_use] - before[mapped] - before[in_use]


def test_only_the_bad_form_keeps_native_memory():
    assert malloc_growth(forms(NATIVE)["Bad"]) > 3 * MIB
    assert malloc_growth(forms(NATIVE)["Good"]) < MIB


@pytest.mark.parametrize("code", CODES)
def test_only_the_marked_line_is_reported(code, tmp_path):
    for form, source in forms(code).items():
        (tmp_path / "form.py").write_text(source)
        marked = [(n, code) for n, line in enumerate(source.splitlines(), 1) if line.endswith("# reported")]
        assert len(marked) == (form == "Bad")
        assert [(found.line, found.rule) for found in lint_file(str(tmp_path / "form.py"), RULES).diagnostics] == marked


@pytest.mark.parametrize("code", ["LG001", "LG002", "LG004"])
def test_the_fix_ends_the_leak(code, tmp_path):
    file = tmp_path / "form.py"
    file.write_text(forms(code)["Bad"])
    assert lint_file(str(file), RULES, fix=True).fixed == 1
    assert not leaks(file.read_text())


def test_the_manual_lists_every_rule():
    manual = (ROOT / "docs" / "lint.md").read_text(encoding="utf-8")
    assert re.findall(r"^- \[(LG\d+)\]\(rules/\1\.md\)", manual, re.MULTILINE) == CODES


@pytest.mark.parametrize("detach", [False, True])
def test_a_total_keeps_the_graph_after_backward(detach):
    total, inputs = 0, torch.ones(8, requires_grad=True)
    loss = inputs.square().sum()
    loss.backward()
    total += loss.detach() if detach else loss
    alive = weakref.ref(inputs)
    del inputs, loss
    assert (alive() is None) == detach


@pytest.mark.parametrize(
    ("body", "leak"),
    [
        ("def forward(ctx, x):\n        ctx.x = x\n        return x", False),
        ("def forward(ctx, x):\n        ctx.mark_dirty(x)\n        ctx.x = x\n        return x", True),
        ("def forward(ctx, x):\n        ctx.y = y = x.exp()\n        return y", True),
        ("def forward(ctx, x):\n        y = x.exp()\n        ctx.y = y.detach()\n        return y", False),
        ("def forward(ctx, x):\n        ctx.y = y = x.exp()\n        return y.clone()", False),
        ("def forward(ctx, x):\n        ctx.y = y = x.argsort()\n        return y", False),
        (
            "def forward(ctx, x):\n        ctx.y = y = x + 1\n        ctx.mark_non_differentiable(y)\n        return y",
            False,
        ),
        ("def forward(x): return x + 1\n    @staticmethod\n    def setup_context(ctx, xs, y): ctx.y = y", True),
        ("def forward(x): return x + 1\n    @staticmethod\n    def setup_context(ctx, xs, y): ctx.xs = xs", False),
    ],
)
def test_the_ctx_rule_agrees_with_autograd(body, leak, tmp_path):
    source = f"import torch\nclass Op(torch.autograd.Function):\n    @staticmethod\n    {body}\n"
    (tmp_path / "op.py").write_text(source)
    assert bool(lint_file(str(tmp_path / "op.py"), RULES).diagnostics) == leak
    namespace = {}
    exec(source, namespace)
    output = weakref.ref(namespace["Op"].apply(torch.ones(1, requires_grad=True) * 2))
    assert (output() is not None) == leak
