"""Real PyTorch programs, recorded on the CPU. A line that leaks is marked, and each leak has a healthy twin."""

import copy
import gc
import linecache
import random
from collections import deque

import pytest
import torch
from recording import Recorder, record, report_on, stack
from support import MIB
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, ROWS = 16, 16
BATCH = ROWS * WIDTH * 4 * 4096  # as the recorder scales it


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Net(nn.Module):
    def __init__(self, layers=3, recompute=False):
        super().__init__()
        self.blocks, self.recompute = nn.ModuleList(Block() for _ in range(layers)), recompute

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recompute else block(x)
        return x


class Job:
    def __init__(self, optimizer=torch.optim.Adam, **options):
        self.model = Net(**options)
        self.optimizer = optimizer(self.model.parameters(), lr=1e-3)

    def step(self, rows=ROWS):
        output = self.model(torch.randn(rows, WIDTH))
        loss = output.square().mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return output.detach(), loss.detach()

    @torch.no_grad()
    def infer(self, rows=ROWS):
        return self.model(torch.randn(rows, WIDTH))


class Knot:
    def __init__(self, tensor):
        self.tensor = tensor.clone()  # <- piles up
        self.me = self


@pytest.fixture
def examine(tmp_path):
    return lambda program, **options: report_on(tmp_path, record(program, **options))


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def the_error(report, kind, mark="leaks"):
    (finding,) = errors(report)
    culprit = finding.culprits[0]
    assert finding.kind == kind
    assert linecache.getline(culprit.file, culprit.line).rstrip().endswith(f"# <- {mark}")
    return finding


def training(after_step, steps=12, **options):
    def program(recorder):
        job, state = Job(**options), []
        for step in range(steps):
            after_step(job, state, step, *job.step())
        return recorder.snapshot()

    return program


def keep_a_copy(job, state, step, output, loss):
    state.append(output.clone())  # <- leaks


def keep_nothing(job, state, step, output, loss):
    output.clone()


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": torch.optim.SGD}, {"recompute": True}, {"steps": 4}],
    ids=["adam", "sgd", "checkpointed", "four steps"],
)
def test_a_copy_kept_at_each_step(examine, options):
    finding = the_error(examine(training(keep_a_copy, **options)), "unknown_holder")
    assert (finding.bytes_per_call, finding.bytes_held) == (BATCH, options.get("steps", 12) * BATCH)
    healthy = examine(training(keep_nothing, **options))
    assert (healthy.verdict, healthy.findings) == ("pass", ())


def test_a_leak_at_every_fifth_step(examine):
    report = examine(training(lambda *args: args[2] % 5 or keep_a_copy(*args), steps=24))
    assert the_error(report, "unknown_holder").bytes_per_call == BATCH // 5


def test_a_leak_that_starts_late(examine):
    report = examine(training(lambda *args: args[2] < 12 or keep_a_copy(*args), steps=20))
    assert the_error(report, "unknown_holder").bytes_held == 8 * BATCH


def test_two_leaks_are_two_findings(examine):
    def keep_two(job, state, step, output, loss):
        state.append(output.clone())
        state.append(output.repeat(2, 1))

    first, second = errors(examine(training(keep_two)))
    assert (first.bytes_per_call, second.bytes_per_call) == (2 * BATCH, BATCH)
    assert first.fingerprint != second.fingerprint


def test_a_kept_graph_is_one_finding(examine):
    report = examine(training(lambda job, state, *_: state.append(job.model(torch.randn(ROWS, WIDTH)).sum())))
    (finding,) = errors(report)
    assert "autograd graph" in finding.details[1]
    assert finding.bytes_per_call >= 6 * BATCH


def test_a_tensor_that_is_concatenated_to(examine):
    def extend(job, state, step, output, loss):
        state[:] = [torch.cat([*state, output])]  # <- leaks

    finding = the_error(examine(training(extend)), "unknown_holder")
    assert (finding.bytes_per_call, finding.bytes_held) == (BATCH, 12 * BATCH)


def test_kept_gradients_have_no_stack_and_blame_backward(examine):
    def program(recorder):
        model, kept = Net(), []
        for _ in range(8):
            model(torch.randn(4, WIDTH)).sum().backward()  # <- leaks
            kept.append(model.blocks[0].up.weight.grad)
            model.zero_grad()
        return recorder.snapshot()

    assert the_error(examine(program), "unknown_holder").culprits[0].evidence == "inferred"


def test_a_leak_without_stacks_has_its_size(examine):
    report = examine(training(keep_a_copy), stacks=False)
    (finding,) = errors(report)
    assert (finding.bytes_per_call, finding.culprits) == (BATCH, ())
    assert "no_stacks" in {limit.code for limit in report.limits}
    assert examine(training(keep_nothing), stacks=False).verdict == "pass"


def keep_losses(job, state, step, output, loss):
    state.append(loss)


def keep_the_last_five(job, state, step, output, loss):
    state[:] = [*state[-4:], output.clone()]


def fill_a_cache(job, state, step, output, loss):
    if step < 10:
        state.append(output.clone())


def evaluate_now_and_then(job, state, step, output, loss):
    if step % 8 == 7:
        torch.cat([job.infer() for _ in range(10)]).mean()


def join_each_epoch(job, state, step, output, loss):
    state.append(output.clone())
    if step % 7 == 6:
        torch.cat(state)
        state.clear()


def test_outputs_that_each_evaluation_replaces_are_no_pile(examine):
    def evaluate(job, state, step, output, loss):
        if step % 8 == 7:
            state[:] = [job.infer() for _ in range(10)]

    assert examine(training(evaluate, steps=24, layers=1)).verdict == "pass"  # the history ends with the last burst


def keep_the_best_weights(job, state, step, output, loss):
    if step in (0, 1, 2, 5, 11, 20):
        state[:] = [weight.detach().clone() for weight in job.model.parameters()]


@pytest.mark.parametrize("max_entries", [None, 2500], ids=["whole", "wrapped"])
@pytest.mark.parametrize(
    "after_step",
    [keep_losses, keep_the_last_five, fill_a_cache, evaluate_now_and_then, join_each_epoch, keep_the_best_weights],
)
def test_healthy_training_passes(examine, after_step, max_entries):
    assert examine(training(after_step, steps=26, layers=1), max_entries=max_entries).verdict == "pass"


def test_a_queue_longer_than_the_history_is_no_leak(examine):
    queue = deque(maxlen=15)
    program = training(lambda job, state, step, output, loss: queue.append(output.repeat(3, 1)), steps=40, layers=1)
    report = examine(program, max_entries=1200)
    assert report.verdict == "pass"
    assert "same pace" in report.findings[0].details[-1]


def test_inputs_that_get_longer_are_no_leak(examine):
    def program(recorder):
        job = Job()
        for rows in range(8, 20):
            kept = job.step(rows)
        return kept and recorder.snapshot()

    assert examine(program).verdict == "pass"


@pytest.mark.parametrize("updates", [2, 7])
def test_gradient_accumulation_is_no_pile(examine, updates):
    def program(recorder):
        job = Job(torch.optim.SGD, layers=1)
        for _ in range(updates):
            outputs = []
            for _ in range(5):
                outputs.append(job.model(torch.randn(ROWS, WIDTH)))
                outputs[-1].sum().backward()
            job.optimizer.step()
        return recorder.snapshot()

    assert examine(program).verdict == "pass"


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("steps", [0, 1, 2])
def test_weights_state_and_layers_are_not_steps(examine, steps, recompute):
    def program(recorder):
        job = Job(layers=20, recompute=recompute)
        for _ in range(steps):
            job.step()
        output = job.model(torch.randn(ROWS, WIDTH))
        return output is not None and recorder.snapshot()

    report = examine(program)
    assert (report.verdict, [limit.code for limit in report.limits]) == ("inconclusive", ["short_history"])


def test_data_loaded_before_training_is_no_leak(examine):
    def program(recorder):
        data = [torch.randn(ROWS, WIDTH) * 2 for _ in range(300)]
        job = Job()
        for _ in range(6):
            job.step()
        return data and recorder.snapshot()

    assert examine(program).verdict == "pass"


def serving(leak_rate, requests=60):
    def program(recorder):
        job, kept, luck = Job(), [], random.Random(3)
        for _ in range(requests):
            answer = job.infer(luck.randint(4, 40))
            if luck.random() < leak_rate:
                kept.append(answer * 2)  # <- leaks
        return recorder.snapshot()

    return program


@pytest.mark.parametrize("leak_rate", [1, 0.2])
def test_a_server_with_requests_of_many_sizes(examine, leak_rate):
    assert the_error(examine(serving(leak_rate)), "unknown_holder").bytes_per_call > leak_rate * BATCH / 2
    healthy = examine(serving(0))
    assert (healthy.verdict, healthy.subject) == ("pass", "60 steps of a snapshot")


def test_a_sequential_called_on_one_input(examine):
    def program(recorder):
        model, x, kept = nn.Sequential(nn.Linear(WIDTH, 8), nn.Linear(8, WIDTH)), torch.randn(ROWS, WIDTH), []
        with torch.no_grad():
            for _ in range(30):
                kept.append(model(x))  # <- leaks
        return recorder.snapshot()

    assert the_error(examine(program), "unknown_holder").bytes_held == 30 * BATCH


def test_a_deep_sequential_called_once(examine):
    def program(recorder):
        model = nn.Sequential(*(layer for _ in range(40) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())))
        return model(torch.randn(ROWS, WIDTH)).grad_fn and recorder.snapshot()

    assert examine(program).verdict == "inconclusive"


def test_an_evaluation_that_runs_out_of_memory_and_unwinds(examine):
    def evaluate(job, recorder):
        outputs = []
        for _ in range(30):
            outputs.append(job.infer().clone())  # <- leaks
        recorder.oom(BATCH, MIB, stack("main.py:9:evaluate"))

    def program(recorder):
        job = Job()
        for _ in range(8):
            job.step()
        evaluate(job, recorder)
        return recorder.snapshot()

    oom, leak = errors(examine(program))
    assert (oom.kind, oom.cause, leak.kind, leak.bytes_held) == ("oom", "leak", "unknown_holder", 30 * BATCH)
    assert "# <- leaks" in linecache.getline(leak.culprits[0].file, leak.culprits[0].line)


def test_a_batch_that_is_too_large(examine):
    def program(recorder):
        job = Job(layers=12)
        output = job.model(torch.randn(ROWS, WIDTH))
        recorder.oom(BATCH, MIB, stack("main.py:9:forward"))
        return output is not None and recorder.snapshot()

    assert [(finding.kind, finding.cause) for finding in errors(examine(program))] == [("oom", "too_large")]


@pytest.mark.parametrize(("collections", "highest"), [({7, 15, 23}, 8), ({3, 12, 17, 22}, 9), ({15}, 16)])
def test_garbage_piles_up(examine, collections, highest):
    def tie(job, state, step, output, loss):
        Knot(output)
        if step in collections:
            gc.collect(0)

    finding = the_error(examine(training(tie, steps=27, layers=1)), "late_free", "piles up")
    assert (finding.bytes_held, finding.bytes_per_call) == (highest * BATCH, BATCH)


def test_garbage_that_ends_in_an_oom(examine):
    def program(recorder):
        job = Job(layers=1)
        for step in range(22):
            Knot(job.step()[0])
            if step in (7, 13):
                gc.collect(0)
        recorder.oom(BATCH, MIB, stack("main.py:9:step"))
        return recorder.snapshot()

    assert [(f.kind, f.cause) for f in errors(examine(program))] == [("oom", "garbage"), ("late_free", "")]


@pytest.fixture(scope="module")
def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, eos_token_id=None, **sizes)).eval()


def generating(model, requests, keep):
    def program(recorder):
        kept = []
        for request in range(requests):
            prompt = torch.randint(3, 60, (1, 4 + request % 3))
            options = {"output_scores": True, "return_dict_in_generate": True}
            result = model.generate(prompt, max_new_tokens=7 + request % 2, **options)
            kept = [*kept, result] if keep else [result]
        return recorder.snapshot()

    return program


@pytest.mark.slow
@pytest.mark.parametrize("requests", [1, 2, 5])
def test_a_key_value_cache_is_no_leak(examine, language_model, requests):
    report = examine(generating(language_model, requests, keep=False))
    assert report.verdict == "pass" if requests == 5 else report.verdict != "fail"


@pytest.mark.slow
def test_kept_generation_results(examine, language_model):
    report = examine(generating(language_model, 5, keep=True))
    assert report.verdict == "fail"
    assert any(culprit.file == __file__ for culprit in errors(report)[0].culprits)


def test_a_chain_of_operations_on_one_line_is_no_loop(examine):
    def evaluate(job, state, step, output, loss):
        if step % 8 == 7:
            outputs = [job.infer() for _ in range(6)]
            torch.broadcast_tensors(torch.cat(outputs), torch.ones(1), torch.ones(1), torch.ones(1))

    assert not errors(examine(training(evaluate, steps=24)))


def test_steps_are_counted_right_where_every_line_is_a_chain(examine):
    def program(recorder):
        kept, inputs = [], torch.randn(ROWS, WIDTH)
        for _ in range(10):
            hidden = inputs.sin().cos().tanh()
            kept.append(hidden.sin().cos().tanh())  # <- leaks
        return recorder.snapshot()

    assert the_error(examine(program), "unknown_holder").bytes_per_call == BATCH


def summed_graphs(recorder):
    model, total = nn.Sequential(*(nn.Tanh() for _ in range(6))), 0
    inputs = torch.randn(ROWS, WIDTH, requires_grad=True)
    for _ in range(12):
        total = total + model(inputs * 2).mean()
    return recorder.snapshot()


def test_a_graph_behind_one_line_gets_the_fix_for_graphs(examine):
    (finding,) = errors(examine(summed_graphs))
    assert "loss.item()" in finding.fix


def test_what_the_failed_step_had_in_hand_is_no_second_leak(tmp_path):
    recorder, layer = Recorder(), stack("job.py:5:<module>")
    for _ in range(12):
        recorder.free(recorder.alloc(3 * MIB, stack("job.py:4:<module>")))
        recorder.alloc(MIB, layer)
    in_hand = recorder.alloc(2 * MIB, layer)
    recorder.oom(MIB, 0, layer)
    recorder.free(in_hand)
    assert sorted(finding.kind for finding in errors(report_on(tmp_path, recorder.snapshot()))) == [
        "oom",
        "unknown_holder",
    ]


@pytest.mark.parametrize(
    "name", ["serve", "decode_images", "generate_report", "load_and_score", "forward", "update_cache", "collect"]
)
@pytest.mark.parametrize("habit", ["keeps", "concatenates", "drops"])
def test_the_name_of_a_function_changes_no_verdict(tmp_path, name, habit):
    recorder, held = Recorder(), []
    work, result = (stack(f"job.py:{line}:{name}", "job.py:30:<module>") for line in (4, 5))
    for step in range(40):
        scratch = recorder.alloc(3 * MIB, work)
        held.append(recorder.alloc((step + 1 if habit == "concatenates" else 1) * 10 * MIB, result))
        recorder.free(scratch, work)
        if habit != "keeps" and held[1:]:
            recorder.free(held.pop(0), result)
    report = report_on(tmp_path, recorder.snapshot())
    expected = ("pass", []) if habit == "drops" else ("fail", [400 * MIB])
    assert (report.verdict, [finding.bytes_held for finding in report.findings]) == expected


def test_the_layers_of_a_model_that_is_not_called_as_a_module_are_not_steps(examine):
    def program(recorder):
        return Net(layers=20).forward(torch.randn(ROWS, WIDTH)).grad_fn and recorder.snapshot()

    assert examine(program).verdict == "inconclusive"


def test_a_model_that_is_being_built_and_copied_is_no_leak(examine):
    def program(recorder):
        return copy.deepcopy(Net(layers=40).double()) and recorder.snapshot()

    assert examine(program).verdict == "inconclusive"


def test_what_a_closure_allocates_marks_no_step(examine):
    def program(recorder):
        job, kept = Job(), []

        def evaluate():
            output = job.model(torch.randn(ROWS, WIDTH))
            kept.append(output.detach().clone())  # <- leaks
            output.sum().backward()

        for _ in range(10):
            job.optimizer.step(evaluate)
        return recorder.snapshot()

    report = examine(program)
    assert (the_error(report, "unknown_holder").bytes_per_call, report.subject) == (BATCH, "10 steps of a snapshot")
