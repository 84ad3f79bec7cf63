"""`letgo.watch()`, and the callbacks and cell magic over it, with the real libraries."""

import pytest
from jobs import ENV, Job
from support import run_python


def run(folder, source, *words):
    job = Job(folder, source)
    return job, run_python("job.py", *words, cwd=folder, env=ENV | {"IPYTHONDIR": str(folder / "ipython")})


BLOCK = """
import gc, threading, letgo, numpy
def work(kept):
    for step in range(40):
        kept.append(numpy.ones(1 << 17))  # <- culprit
        letgo.step()
state = lambda: (threading.active_count(), list(gc.callbacks), gc.get_threshold())
before = state()
with letgo.watch() as leaking:
    work([])
with letgo.watch() as healthy:
    work(__import__("collections").deque(maxlen=1))
try:
    with letgo.watch() as failing:
        1 / 0
except ZeroDivisionError:
    pass
print(leaking.report.verdict, healthy.report.verdict, failing.report.verdict, state() == before)
for finding in leaking.report.findings[:1]:
    print(finding.culprits[0].line)
"""


def test_each_block_gets_its_own_verdict_and_leaves_no_hook(tmp_path):
    job, done = run(tmp_path, BLOCK)
    assert done.stdout.split() == ["fail", "pass", "inconclusive", "True", str(job.culprit)], done.stderr


def test_a_block_under_run_leaves_the_job_to_run(tmp_path):
    outcome = Job(tmp_path, BLOCK).run()
    assert outcome.stdout.split()[:3] == ["inconclusive"] * 3
    assert not (tmp_path / "letgo-captures").exists()


MAGIC = r"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
loop = "for step in range(40):\n    kept.append(numpy.ones(1 << 17))\n    letgo.step()"
cells = ["%load_ext letgo", "import letgo, numpy; kept = []", "%%letgo\n" + loop]
cells += ["%%letgo scope\nleft = numpy.ones(1 << 20)", "%%letgo\n1 / 0", "%%letgo what\npass"]
print([shell.run_cell(cell, store_history=True).success for cell in cells], len(shell.user_ns["kept"]))
"""


def test_the_cell_magic(tmp_path):
    _, done = run(tmp_path, MAGIC)
    assert done.stdout.splitlines()[-1] == "[True, True, True, True, False, False] 40"
    leak, rest = done.stdout.split("FAIL")
    assert "kept.append(numpy.ones(1 << 17))" in leak
    assert "`left`" in rest and "INCONCLUSIVE" in rest
    assert "takes peak, scope or nothing" in done.stderr


TRAINER = """
import sys, torch, transformers
from letgo.integrations.transformers import LetgoCallback

class Model(torch.nn.Linear):
    kept = []
    def forward(self, x, labels):
        out = super().forward(x)
        if "leak" in sys.argv:
            self.kept.append(out.detach().repeat(100, 10))  # <- culprit
        if "crash" in sys.argv and len(self.kept) > 30:
            raise ValueError
        return {"loss": (out - labels).pow(2).mean()}

data = [{"x": torch.ones(64), "labels": torch.ones(64)}] * 160
arguments = transformers.TrainingArguments("out", num_train_epochs=2, save_strategy="no", use_cpu=True)
callback = LetgoCallback()
transformers.Trainer(Model(64, 64), arguments, train_dataset=data, callbacks=[callback]).train()
print(callback.report.verdict)
"""
LIGHTNING = """
import pickle, sys, torch, lightning
from letgo.integrations.lightning import LetgoCallback

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.kept = torch.nn.Linear(64, 64), []
    def training_step(self, x):
        out = self.layer(x)
        if "leak" in sys.argv:
            self.kept.append(out.detach().repeat(100, 10))  # <- culprit
        if "crash" in sys.argv and len(self.kept) > 30:
            pickle.dumps(callback)
            raise ValueError
        return out.pow(2).mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

callback = LetgoCallback()
trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=[callback], logger=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(160, 64), batch_size=8))
print(callback.report.verdict)
"""


@pytest.mark.slow
@pytest.mark.parametrize("words", [(), ("leak",), ("leak", "crash")], ids=["healthy", "leak", "crash"])
@pytest.mark.parametrize("library", ["transformers", "lightning"])
def test_the_callbacks(tmp_path, library, words):
    pytest.importorskip(library)
    job, done = run(tmp_path, TRAINER if library == "transformers" else LIGHTNING, *words)
    if "crash" in words:
        assert done.returncode == 1 and "ValueError" in done.stderr
    else:
        assert done.stdout.split()[-1] == ("fail" if words else "pass"), done.stderr
    assert (f"job.py:{job.culprit} " in done.stderr.rpartition("LEAK")[2]) == bool(words)
