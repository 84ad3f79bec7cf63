import json
from pathlib import Path

import pytest
import torch
from support import needs, run_python, slow

import letgo

WORKLOADS = Path(__file__).with_name("workloads.py")
CHECK = """
import json, runpy, sys, torch, letgo
torch.set_num_threads(1)
report = letgo.check(runpy.run_path(sys.argv[1])[sys.argv[2]]())
print(json.dumps([report.verdict, str(report)]))
"""


@pytest.mark.parametrize(
    ("name", "library"),
    [
        slow("transformers_training", "transformers"),
        slow("transformers_generate", "transformers"),
        slow("lightning_loop", "lightning"),
        slow("loader_epochs", "torch"),
        ("loader_batches", "torch"),
        slow("checkpointing", "torch"),
        slow("reentrant_checkpointing", "torch"),
        slow("compiled", "torch"),
    ],
)
@pytest.mark.slow
def test_real_code_passes_from_its_first_call(name, library):
    needs(library)
    done = run_python("-c", CHECK, WORKLOADS, name, timeout=900)
    assert done.returncode == 0, done.stderr
    verdict, text = json.loads(done.stdout.splitlines()[-1])
    assert verdict == "pass", text


def accumulation(period):
    """Gradient accumulation that also keeps each micro-batch's output until the optimizer steps."""
    network = torch.nn.Linear(128, 128)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    outputs, calls = [], iter(range(1, 1 << 30))

    def step():
        output = network(torch.ones(128, 128))
        output.mean().backward()
        outputs.append(output.detach())
        if next(calls) % period == 0:
            optimizer.step()
            optimizer.zero_grad()
            outputs.clear()

    return step


@pytest.mark.usefixtures("small_heap")
@pytest.mark.parametrize("period", [period if period in (3, 4, 16) else slow(period) for period in range(1, 17)])
@pytest.mark.slow
def test_gradient_accumulation_passes_with_any_period(period):
    # The shortest run that letgo chooses by itself for a slow step, and its longest.
    letgo.check(accumulation(period), calls=19 if period % 2 else None).assert_pass()


def test_no_plan_lets_a_periodic_pattern_rise_in_every_interval():
    from letgo._session.plans import PLANS

    for plan in PLANS:
        for period in range(2, 17):
            for phase in range(period):
                levels = [(phase + sum(plan[:end])) % period for end in range(4)]
                assert not levels[0] < levels[1] < levels[2] < levels[3]
