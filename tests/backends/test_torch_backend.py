import gc
import weakref

import pytest
import torch
from support import MIB, culprit_source, errors_of, kept_by
from torch.utils.checkpoint import checkpoint

import letgo

FLOATS = MIB // 4


def test_views_count_their_storage_once():
    assert kept_by(lambda: list(torch.ones(FLOATS).split(FLOATS // 16))) == MIB


def test_a_small_view_is_said_to_keep_a_large_buffer():
    with letgo.scope() as block:
        last = torch.ones(4 * FLOATS)[-1:]
    assert last.nbytes == 4
    assert "A view of 4 B keeps a buffer of 4.0 MiB" in str(block.report)


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(FLOATS)


def sparse(layout):
    return lambda: torch.eye(1024).to_sparse(layout=layout)


def nested(layout):
    return lambda: torch.nested.nested_tensor([torch.ones(FLOATS // 4), torch.ones(FLOATS * 3 // 4)], layout=layout)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: torch.ones(FLOATS, device="meta"), 0),
        (fake, 0),
        (lambda: torch.ones(1).expand(FLOATS), 4),
        (sparse(torch.sparse_coo), 1024 * (16 + 4)),
        (sparse(torch.sparse_csr), 1025 * 8 + 1024 * (8 + 4)),
        (torch.inference_mode()(sparse(torch.sparse_coo)), 1024 * (16 + 4)),
        (torch.inference_mode()(sparse(torch.sparse_csr)), 1025 * 8 + 1024 * (8 + 4)),
        (nested(torch.strided), MIB),
        (nested(torch.jagged), MIB),
        (lambda: torch.ones(FLOATS).untyped_storage(), MIB),
        (lambda: torch.ones(FLOATS).to_mkldnn(), MIB),
    ],
    ids=[
        "meta",
        "fake",
        "expanded",
        "coo",
        "csr",
        "inference coo",
        "inference csr",
        "nested",
        "jagged",
        "storage",
        "mkldnn",
    ],
)
def test_each_kind_of_tensor_counts_its_real_bytes(make, size):
    make()  # the first use may import
    # A compressed tensor's column indices may be a view of the larger array that they were made from.
    assert size <= kept_by(make) <= size + 8192


def labels_of(*objects):
    nodes = {node.address: node for node in letgo.capture().graph.nodes if node.label.role == "array"}
    return [nodes[id(each)].label[1:3] for each in objects]


@pytest.mark.parametrize("in_place", [True, False])
def test_like_tensors_are_told_apart(in_place, monkeypatch):
    if not in_place:
        monkeypatch.setattr("letgo._capture.backends.registry._made", {})
        monkeypatch.setattr("letgo._capture.backends.torch.probe_layout", lambda torch: (None, ["storage fields"]))
    shapes = [(), (6,), (2, 3), (3, 2), (2, 3, 1), (1, 1, 1, 1, 6), (1, 1, 1, 1, 1, 6), (1, 1, 1, 1, 1, 7)]
    forms = [(shape, dtype) for shape in shapes for dtype in ("float32", "int32")] * 2
    tensors = [torch.ones(shape, dtype=getattr(torch, dtype)) for shape, dtype in forms]
    others = torch.nn.Parameter(torch.ones(6)), torch.ones(6, device="meta")
    expected = [("Tensor", f"{dtype}{list(shape)} cpu") for shape, dtype in forms]
    assert labels_of(*tensors, *others) == [*expected, ("Parameter", "float32[6] cpu"), ("Tensor", "float32[6] meta")]


def test_a_storage_is_on_the_device_that_it_names():
    storage = torch._C._construct_storage_from_data_pointer(1 << 44, torch.device("cuda:3"), MIB)
    buffers = [node for node in letgo.capture().graph.nodes if node.label[:3] == ("buffer", "torch", "cuda:3")]
    assert [(node.address, node.size) for node in buffers] == [(1 << 44, storage.nbytes())]


def test_only_autograd_saves_for_backward():
    runs = {"saved_models": torch.ones(64 * FLOATS)}
    loss = (torch.ones(1, requires_grad=True) + torch.ones(32 * FLOATS)).tanh().sum()
    summaries = [finding.summary for finding in letgo.analyze(letgo.capture()).findings]
    assert any(summary.startswith("64.0 MiB on cpu, kept by `runs`") for summary in summaries), list(runs)
    assert any(summary.startswith("32.0 MiB on cpu, saved for backward and kept by `loss`") for summary in summaries), (
        loss
    )


@pytest.mark.skipif(torch.__version__ < "2.5", reason="DTensor is not public")
def test_a_dtensor_counts_its_local_shard():
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        DTensor.from_local(torch.ones(1), mesh, [Shard(0)])
        assert kept_by(lambda: DTensor.from_local(torch.ones(FLOATS), mesh, [Shard(0)])) == MIB
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.gpu
def test_page_locked_memory_is_host_memory():
    torch.ones(1).pin_memory()
    with letgo.scope() as block:
        pinned = torch.ones(FLOATS).pin_memory()
    assert pinned.is_pinned()
    assert [(finding.device, finding.bytes_held) for finding in block.report.findings] == [("cpu", MIB)]


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(torch.ones(FLOATS))
        ctx.scale = torch.ones(FLOATS)
        return value.clone()


def with_hook(weight):
    mask, output = torch.ones(FLOATS), weight * 2
    output.grad_fn.register_hook(lambda *_: mask.dim() and None)
    return output.sum()


def with_gradient(_):
    leaf = torch.ones(FLOATS, requires_grad=True)
    (leaf * 2).sum().backward()
    return leaf.sum()


@pytest.mark.parametrize(
    ("forward", "mebibytes"),
    [
        (lambda weight: (weight + torch.ones(FLOATS)).tanh().sum(), 1),
        (lambda weight: Scaled.apply(weight).sum(), 2),
        (lambda weight: checkpoint(lambda x: x.exp().exp().sum(), weight + torch.ones(FLOATS), use_reentrant=False), 1),
        (lambda weight: checkpoint(lambda x: x.exp().exp().sum(), weight + torch.ones(FLOATS), use_reentrant=True), 1),
        (with_hook, 1),
        (with_gradient, 2),
    ],
    ids=["saved", "context", "checkpoint", "reentrant", "hook", "gradient"],
)
def test_a_loss_keeps_what_its_graph_holds(forward, mebibytes):
    weight = torch.ones(1, requires_grad=True)
    forward(weight)
    assert kept_by(lambda: forward(weight)) == pytest.approx(mebibytes * MIB, rel=0.02)


def piece_of_a_split(base):
    return base.split(1)[0]


def made_without_grad(base):
    with torch.no_grad():
        return base[:1]


def retaining_its_grad(base):
    view = base[:1]
    view.retain_grad()
    return view


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("view_of", [piece_of_a_split, made_without_grad, retaining_its_grad])
@pytest.mark.slow
def test_a_view_whose_base_changed_in_place_is_not_asked_for_its_node(view_of, detached):
    """torch would rebuild the node, or raise."""
    letgo.capture()  # the first one makes nodes of its own, to probe torch
    base = torch.ones(FLOATS, requires_grad=True) * 2
    view = view_of(base)
    base.add_(1)
    if detached:
        base.detach_()
    sequence = torch._C._autograd._get_sequence_nr()
    capture = letgo.capture()
    assert not [limit for limit in capture.limits if limit.code.startswith("torch")]
    assert detached or torch._C._autograd._get_sequence_nr() == sequence
    assert [edge.name for edge in capture.graph.edges if capture.graph.nodes[edge.source].address == id(view)].count(
        "_base"
    ) == 1


def test_a_view_that_is_a_weight_keeps_its_gradient():
    def updated():
        weight = torch.ones(FLOATS).view(2, -1).requires_grad_()
        weight.square().sum().backward()
        with torch.no_grad():
            weight -= weight.grad
        return weight

    assert kept_by(updated) == 2 * MIB


def test_a_view_that_is_a_leaf_of_a_flat_weight_keeps_its_gradient():
    def piece():
        view = made_without_grad(torch.ones(2, FLOATS, requires_grad=True))
        view.grad = torch.ones(1, FLOATS)
        return view

    assert kept_by(piece) == 3 * MIB


def test_a_chain_of_ten_thousand_nodes_is_one_line():
    with letgo.scope() as block:
        total = (torch.ones(1, requires_grad=True) + torch.ones(64 * FLOATS)).tanh().sum()
        for _ in range(10_000):
            total = total + 1
    lines = str(block.report).splitlines()
    assert len(lines) < 25
    assert any("autograd node (x10,002)" in line for line in lines)


@pytest.mark.usefixtures("small_heap")
def test_gradients_that_gather_graphs_are_blamed_on_backward():
    weight = torch.ones(1, requires_grad=True)

    def step():
        (weight + torch.ones(FLOATS)).tanh().sum().backward(create_graph=True)

    with pytest.warns(UserWarning, match="create_graph"):
        (finding,) = errors_of(letgo.check(step, calls=19))
    weight.grad = None  # or the cycle outlives the test
    assert finding.bytes_per_call == pytest.approx(MIB, rel=0.02)
    assert "create_graph=True" in culprit_source(finding)


def test_a_capture_runs_no_subclass_mode_or_unpack_hook():
    calls = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **(kwargs or {}))

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda packed: calls.append("unpack") or packed):
        loss = torch.ones(FLOATS, requires_grad=True).as_subclass(Watched).tanh().sum()
    calls.clear()
    with Mode():
        letgo.capture()
    assert calls == []
    loss.backward()
    assert "unpack" in calls


def test_a_capture_keeps_no_tensor_alive_and_leaves_the_results_alone():
    weight = torch.ones(FLOATS, requires_grad=True)
    hidden = weight * 2
    loss, reference = hidden.sin().sum(), weakref.ref(hidden)
    gc.disable()
    try:
        capture = letgo.capture()
        loss.backward()
        del hidden, loss
        assert reference() is None
    finally:
        gc.enable()
    assert torch.equal(weight.grad, 2 * torch.full((FLOATS,), 2.0).cos())
    assert "weight" in str(letgo.analyze(capture).to_dict())


@pytest.mark.parametrize(
    "probe", ["_probe_tensors", "_probe_use_counts", "_probe_graph", "_probe_hooks", "_probe_saved"]
)
@pytest.mark.slow
def test_a_torch_that_is_laid_out_otherwise_does_less_and_says_so(probe, monkeypatch):
    monkeypatch.setattr("letgo._capture.backends.registry._made", {})
    monkeypatch.setattr(f"letgo._capture.backends.torch_layout.{probe}", lambda *_: ().index(0))
    assert kept_by(lambda: torch.ones(FLOATS)) == MIB
    assert "torch_internals" in [limit.code for limit in letgo.analyze(letgo.capture()).limits]


@pytest.mark.parametrize("broken", ["TensorLabels.apply", "probe_layout"])
@pytest.mark.slow
def test_a_check_that_could_not_read_torch_does_not_pass(broken, monkeypatch):
    monkeypatch.setattr("letgo._capture.backends.registry._made", {})
    monkeypatch.setattr(f"letgo._capture.backends.torch.{broken}", lambda *_: 1 / 0)
    with letgo.scope() as block:
        pass
    for report in block.report, letgo.check(lambda: None):
        assert report.verdict == "inconclusive"
        assert "ZeroDivisionError" in str(report)
