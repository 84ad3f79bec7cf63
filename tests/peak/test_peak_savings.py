"""Each saving is what the real edit saves, and code with nothing to save gets none.

In these programs, `# fix: CODE` on a line of its own is inserted there, and at the end of a line replaces that line.
"""

import ctypes
import inspect
import linecache
import re
from types import SimpleNamespace

import pytest
from support import MIB, slow

torch = pytest.importorskip("torch")
from peak_support import EDITS, measured, peak_on, recorded, savings  # noqa: E402
from torch import nn  # noqa: E402


def mended(program):
    source = re.sub(r"(?m)^( *).*?# fix: (.*?)( *# <- culprit)?$", r"\1\2", inspect.getsource(program))
    namespace = dict(globals())
    exec(source, namespace)
    return namespace[program.__name__]


def tower(device, width=256, depth=6):
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(depth))).to(device)


def logits_through_backward(device):
    model = nn.Linear(16, 4096).to(device)
    for _ in range(3):
        logits = model(torch.randn(2048, 16, device=device))
        loss = logits.log_softmax(-1).mean()  # <- culprit
        # fix: del logits
        loss.backward()


def last_result_during_the_next(device):
    total = 0
    for _ in range(4):
        scores = torch.randn(8 * MIB, device=device).sort().values
        total += scores[0].item()  # <- culprit
        # fix: del scores


def gradients_through_forward(device):
    model = tower(device, 1024)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for _ in range(3):
        loss = model(torch.randn(2048, 1024, device=device)).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # <- culprit
        # fix: optimizer.zero_grad()
        del loss


def results_keep_their_logits(device):
    def score(batch):
        logits = batch @ batch.T
        return {"loss": logits.mean().item(), "logits": logits}  # fix: return {"loss": logits.mean().item()}

    for _ in range(2):
        results = []
        for batch in torch.randn(8, 2048, 4, device=device):
            results.append(score(batch))  # <- culprit
        print(sum(result["loss"] for result in results))


class Validator:
    def __init__(self):
        self.results = []

    def forward(self, batch):
        return SimpleNamespace(logits=batch @ batch.T)

    def validate(self, batch):
        outputs = self.forward(batch)
        self.results.append({"loss": outputs.logits.mean().item(), "logits": outputs.logits})


def test_a_part_is_not_read_by_the_line_that_stores_its_like(device):
    def program(device):
        list(map(Validator().validate, torch.randn(8, 2048, 4, device=device)))

    (first, *_) = savings(recorded(program, device)[0])
    assert first["bytes_saved"] == pytest.approx(7 * 2048 * 2048 * 4, rel=0.1)


def teacher_builds_a_graph(device):
    student, teacher = tower(device), tower(device, depth=12)
    for _ in range(3):
        batch = torch.randn(8192, 256, device=device)
        target = teacher(batch).detach()  # fix: target = torch.no_grad()(teacher)(batch)  # <- culprit
        (student(batch) - target).square().mean().backward()
        del batch, target


def reward_between_passes(device):
    policy, judge = tower(device, depth=12), nn.Sequential(nn.Linear(256, 2048), nn.Tanh()).to(device)
    judge.requires_grad_(False)
    states = torch.randn(4096, 256, device=device)
    for _ in range(3):
        score = policy(states).mean()  # fix: reward = judge(states).mean()
        reward = judge(states).mean()  # fix: score = policy(states).mean()  # <- culprit
        (score * reward).backward()


@pytest.mark.parametrize(
    ("program", "cause", "action"),
    [
        (logits_through_backward, "held_past_use", "delete"),
        slow(last_result_during_the_next, "held_past_use", "delete"),
        slow(gradients_through_forward, "held_past_use", "zero_grad"),
        (results_keep_their_logits, "held_past_use", "drop"),
        (teacher_builds_a_graph, "needless_graph", "no_grad"),
        slow(reward_between_passes, "idle", "move"),
    ],
)
def test_the_first_saving_is_what_its_edit_saves(program, cause, action, device):
    first = savings(recorded(program, device)[0])[0]
    culprit = first["culprits"][0]
    assert (first["cause"], first["edits"][0]["action"]) == (cause, action)
    assert linecache.getline(culprit["file"], culprit["line"]).endswith("# <- culprit\n")
    real = measured(program, device)[0] - measured(mended(program), device)[0]
    assert first["bytes_saved"] == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize("mebibytes", [64, slow(200)])
def test_a_pile_is_found_beside_larger_weights(mebibytes, device):
    def program(device):
        weights = torch.ones(mebibytes << 18, device=device)
        results_keep_their_logits(device)
        weights.sum()

    drops = [each for each in savings(recorded(program, device)[0]) if each["edits"][0]["action"] == "drop"]
    assert [each["bytes_saved"] for each in drops] == [pytest.approx(7 * 2048 * 2048 * 4, rel=0.1)]


def tight_loop(device):
    model = tower(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(4):
        model(torch.randn(8192, 256, device=device)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def accumulating_gradients(device):
    model = tower(device, 1024)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for step in range(1, 9):
        model(torch.randn(2048, 1024, device=device)).mean().backward()
        if step % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()


def read_on_a_branch_not_taken(device, verbose=False):
    model = nn.Linear(16, 4096).to(device)
    for _ in range(3):
        logits = model(torch.randn(2048, 16, device=device))
        logits.log_softmax(-1).mean().backward()
        if verbose:
            print(logits.max())
        del logits


def read_by_a_closure(device):
    table = torch.ones(8 * MIB, device=device)
    torch.ones(8 * MIB, device=device).sum()
    return (lambda: table.shape)()


def shape_read_by_a_callee(device):
    def show(record):
        return record["table"].shape

    kept = {"table": torch.ones(8 * MIB, device=device), "name": "a"}
    torch.ones(8 * MIB, device=device).sum()
    return show(kept)


@pytest.mark.parametrize(
    "program",
    [tight_loop, accumulating_gradients, read_on_a_branch_not_taken, read_by_a_closure, shape_read_by_a_callee],
)
@pytest.mark.slow
def test_what_is_needed_is_no_saving(program, device):
    assert savings(recorded(program, device)[0]) == []


class Box:
    def __init__(self, expose):
        self.table = torch.ones(8 * MIB)
        self.read = expose(self.table)


def through_numpy(table):
    return table.numpy().sum


def through_dlpack(table):
    return pytest.importorskip("numpy").from_dlpack(table).sum


def through_its_address(table):
    address = table.data_ptr()
    return lambda: ctypes.c_float.from_address(address).value


def not_at_all(table):
    return lambda: 1


@pytest.mark.parametrize("expose", [through_numpy, through_dlpack, through_its_address, not_at_all])
@pytest.mark.slow
def test_a_buffer_that_may_be_read_unseen_is_not_called_unused(expose):
    def program(device):
        box = Box(expose)
        for _ in range(3):
            torch.ones(8 * MIB).sum()
            assert box.read() > 0

    found = savings(recorded(program, "cpu")[0])
    assert [edit["names"] for one in found for edit in one["edits"]] == [["box.table"]] * (expose is not_at_all)
    assert not any(one["sure"] for one in found)


def test_a_line_of_large_temporaries_is_told_to_work_in_chunks(device):
    def distances(device):
        points = torch.randn(1024, 32, device=device)
        return (points[:, None] - points).square().sum(-1).min().item()

    report = recorded(distances, device)[0]
    (saving,) = savings(report, [*EDITS, "temporary"])
    assert saving["cause"] == "temporary" and saving["bytes_saved"] > 200 * MIB
    assert peak_on(report, device)["holders"][0]["category"] == "temporaries"
