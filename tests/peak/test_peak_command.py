"""`letgo peak` on whole programs."""

import pytest
from jobs import Job
from support import MIB, needs

WASTEFUL = """
    import torch

    def main():
        model = torch.nn.Linear(16, 1 << 12, bias=False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            logits = model(torch.ones(512, 16))
            loss = logits.log_softmax(-1).mean()  # <- culprit
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print("done")

    main()
"""


@pytest.fixture(autouse=True)
def torch_is_installed():
    needs("torch")


def test_a_variable_that_outlives_its_last_use_comes_with_its_edit(tmp_path):
    job = Job(tmp_path, WASTEFUL)
    outcome = job.letgo("peak", job.name)
    assert (outcome.status, outcome.stdout, outcome.report["verdict"]) == (0, "done\n", "pass")
    (peak,), saving = outcome.report["peaks"], outcome.report["findings"][0]
    assert sum(holder["bytes"] for holder in peak["holders"]) == peak["bytes"]
    assert {"name": "logits", "bytes": 8 * MIB, "category": "activations"} in peak["holders"]
    assert saving["cause"] == "held_past_use" and saving["sure"] and job.blames_the_line(saving)
    assert saving["bytes_saved"] == pytest.approx(8 * MIB, rel=0.05)
    (edit,) = saving["edits"]
    assert (edit["action"], edit["names"], edit["position"]) == ("delete", ["logits"], "after")
    assert edit["statement"]["line"] == job.culprit
    assert job.offline().report["peaks"] == outcome.report["peaks"]
