"""Growth that a job's steps do not show: with no steps, between them, and by trial."""

import itertools

import pytest
from jobs import Job
from support import MIB

slow = pytest.mark.slow
NUMPY = "import time\nimport numpy as np\n"
TORCH = """
import time
import torch
from torch import nn

def net(width=1024):
    return nn.Sequential(nn.Linear(64, width), nn.GELU(), nn.Linear(width, width), nn.Linear(width, 10))

def train(model, steps):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        model(torch.randn(8, 64)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model
"""
SWEEP = """
results = []
for width in 640, 1024, 768, 1280:
    model = train(net(width), 10)
    results.append({"score": width % 7, "model": model})  # <- culprit
"""
EVALUATION = """
model = train(net(), 25)

def evaluate():
    losses = []
    for _ in range(60):
        losses.append(model(torch.randn(128, 64)).mean())  # <- culprit
        time.sleep(0.02)
    return sum(losses)
"""
LEAKS = {
    "a short program": NUMPY + "kept = []\nfor _ in range(64):\n    kept.append(np.ones(1 << 17))  # <- culprit",
    "a sweep": TORCH + SWEEP + "print(max(results, key=lambda each: each['score'])['score'])",
    "an evaluation": TORCH + EVALUATION + "print(evaluate().item())",
    "logits joined one by one": TORCH
    + """
model = train(nn.Linear(64, 8192), 25)

@torch.no_grad()
def predict():
    logits = torch.zeros(0, 8192)
    for _ in range(48):
        logits = torch.cat([logits, model(torch.randn(384, 64))])  # <- culprit
    return logits

print(predict().argmax(-1))
""",
}
LOAD = NUMPY + "def load(number):\n    time.sleep(0.02)\n    return np.ones(1 << 17)\n"
HEALTHY = {
    "loaded and read": LOAD + "kept = []\nfor n in range(80):\n    kept.append(load(n))\nprint(np.stack(kept).sum())",
    "a list being built": LOAD + "print(np.stack(list(map(load, range(150)))).sum())",
    "an ensemble": TORCH + SWEEP + "print(sum(each['model'](torch.ones(64)) for each in results))",
    "ever wider trials": TORCH + "for width in range(256, 1536, 128):\n    model = train(net(width), 3)",
    "graphs that are walked": TORCH + EVALUATION + "evaluate().backward()",
}


def names(programs, *first_tier):
    return [name if name in first_tier else pytest.param(name, marks=slow) for name in programs]


@pytest.mark.parametrize("name", names(LEAKS, "a short program", "a sweep"))
def test_a_leak_gets_its_line(tmp_path, name):
    job = Job(tmp_path, LEAKS[name])
    done = job.run()
    (finding,) = done.errors
    assert finding["kind"] == "growth" and finding["bytes_held"] > 4 * MIB and job.blames_the_line(finding)
    assert job.offline().report == done.report


def test_lists_that_are_empty_at_the_first_step_keep_their_own_lines(tmp_path):
    body = (
        "for _ in range(30):\n    letgo.step()\n    kept1.append(np.ones(1 << 18))\n    kept2.append(np.ones(1 << 17))"
    )
    done = Job(tmp_path, NUMPY + "import letgo\nkept1, kept2 = [], []\n" + body).run()
    found = [(each["bytes_per_call"], [line["line"] for line in each["culprits"]]) for each in done.errors]
    assert found == [(2 * MIB, [7]), (MIB, [8])]
    assert (done.report["steps"], [each["name"] for each in done.report["holders"]]) == (30, ["`kept1`", "`kept2`"])


@pytest.mark.parametrize("name", names(HEALTHY, "loaded and read"))
def test_memory_that_the_program_uses_passes(tmp_path, name):
    done = Job(tmp_path, HEALTHY[name]).run()
    assert (done.status, done.report["verdict"]) == (0, "pass"), done.errors
    assert "grows" not in done.stderr


DATABASE = """
import sqlite3, time

database = sqlite3.connect(":memory:")
database.execute("create table rows(data)")
for _ in range(300):
    database.execute("insert into rows values (randomblob(1 << 20))")  # <- culprit
    time.sleep(0.01)
"""


@slow
def test_an_extensions_data_is_a_leak_only_if_it_is_not_used(tmp_path):
    job = Job(tmp_path, DATABASE)
    (finding,) = job.run().errors
    assert finding["kind"] == "unknown_holder" and job.blames_the_line(finding)
    done = Job(tmp_path, DATABASE + "print(database.execute('select count(*) from rows').fetchone())").run()
    assert (done.report["verdict"], done.stdout) == ("pass", "(300,)\n") and "grows" not in done.stderr


FIRST_PASS = """
class Slow(nn.Module):
    def forward(self, rows):
        for _ in range(60):
            rows = (rows * weight).tanh()
            time.sleep(0.02)
        return rows

model, weight = Slow(), torch.ones(1, requires_grad=True)
model(torch.ones(1 << 18)).sum().backward()
"""


@slow
def test_a_models_first_pass_prompts_no_capture(tmp_path):
    job = Job(tmp_path, TORCH + FIRST_PASS)
    assert job.run().report["verdict"] == "pass" and job.files("time") == []


@slow
def test_a_pile_of_later_passes_is_seen(tmp_path):
    body = """
class Slow(nn.Module):
    def forward(self, rows):
        time.sleep(0.03)
        return rows + 1

model, kept = Slow(), {}
for number in range(100):
    kept[number] = model(torch.ones(1 << 18))  # <- culprit
"""
    job = Job(tmp_path, TORCH + body)
    (finding,) = job.run().errors
    assert job.blames_the_line(finding) and len(job.files("time")) > 2


@slow
def test_a_pile_is_one_holder_whichever_call_a_capture_falls_into(tmp_path):
    endings = map("".join, itertools.product("abcde", repeat=3))
    body = "".join(f"def stage_{ending}(answers): time.sleep(0.02)\n" for ending in endings)
    body += """
stages = [value for name, value in list(globals().items()) if name.startswith("stage")]

def serve(service):
    for number, stage in enumerate(stages):
        service["cache"]["answers"][number] = np.ones(1 << 17)
        stage(service["cache"]["answers"])

serve({"cache": {"answers": {}}})
"""
    finding = Job(tmp_path, NUMPY + body).run().report["findings"][0]
    assert finding["kind"] == "growth" and finding["summary"].endswith("in serve()")
