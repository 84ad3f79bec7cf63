"""Real training jobs."""

import pytest
from jobs import Job
from support import run_python

TRAINER = """
import sys, torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

class Scoring(Trainer):
    total = 0
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        outputs = model(**inputs)
        if model.training:
            confidence = outputs.logits.softmax(-1).amax(-1).mean()
            self.total += confidence if sys.argv[1] == "leaky" else confidence.item()  # <- culprit
        return (outputs.loss, outputs) if return_outputs else outputs.loss

def collate(rows):
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"input_ids": tokens, "labels": tokens}

def main():
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=128, n_positions=32))
    rows = [torch.randint(128, (int(torch.randint(8, 32, ())),)) for _ in range(64)]
    arguments = TrainingArguments(
        "out", max_steps=40, per_device_train_batch_size=2, gradient_accumulation_steps=2, logging_steps=5,
        eval_strategy="steps", eval_steps=15, save_strategy="no", report_to=[], use_cpu=True, disable_tqdm=True,
    )
    Scoring(model, arguments, collate, rows, rows[:8]).train()

main()
"""
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.mark.slow
def test_a_healthy_trainer_passes(tmp_path):
    done = Job(tmp_path, TRAINER).run("healthy", options=["--check"], env=OFFLINE)
    assert (done.status, done.report["verdict"]) == (0, "pass"), done.stderr
    assert done.stderr.count("letgo:") == 1 and "no_steps" not in done.limits


@pytest.mark.slow
def test_a_trainer_whose_metric_keeps_its_graph_gets_the_line(tmp_path):
    job = Job(tmp_path, TRAINER)
    (finding,) = job.run("leaky", env=OFFLINE).errors
    assert finding["kind"] == "growth" and job.blames_the_line(finding)


@pytest.mark.slow
def test_loaders_compilation_and_two_optimizers_are_left_as_they_were(tmp_path):
    source = """
    import torch, letgo
    from torch._dynamo.testing import CompileCounter

    def main():
        torch.manual_seed(0)
        first, second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)
        optimizers = [torch.optim.SGD(part.parameters(), 0.01) for part in (first, second)]
        counter, kept = CompileCounter(), []
        forward = torch.compile(lambda x: second(first(x)).square().mean(), backend=counter, fullgraph=True)

        def update():
            for optimizer in optimizers:
                optimizer.step()

        compiled = torch.compile(update, backend=counter)
        for batch in torch.utils.data.DataLoader(torch.randn(100, 8), 4, shuffle=True, num_workers=1):
            forward(batch).backward()
            update() if len(kept) > 1 else compiled()
            kept.append(torch.empty(1 << 18))  # <- culprit
        print(first.weight.sum().item(), torch.rand(1).item(), counter.frame_count, counter.op_count)
    main()
    """
    job = Job(tmp_path, source)
    done = job.run()
    assert (done.status, done.stdout) == (0, run_python(job.name, cwd=tmp_path).stdout), done.stderr
    (finding,) = done.errors
    assert finding["bytes_per_call"] == 1 << 20 and job.blames_the_line(finding)
    assert len(done.report["processes"]) == 1
