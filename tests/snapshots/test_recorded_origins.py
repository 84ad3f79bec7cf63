"""Where PyTorch records its history in a live process, a finding names the allocating line beside the holder."""

import gc
import gzip
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import MIB, run_python

import letgo
from letgo._capture.backends.torch_origins import origins_in
from letgo._capture.process import take_capture
from letgo._model.capture import Origin
from letgo._model.history import Frame
from letgo._pipeline.captures import examine_target

KEPT = []


def allocate(device="cuda"):
    return torch.ones(MIB, device=device)


def grow():
    tensor = allocate()
    KEPT.append(tensor)


def cycle():
    box = [allocate()]
    box.append(box)


def lines(finding):
    return [(culprit.source, culprit.evidence) for culprit in finding.culprits]


ALLOCATED = ("return torch.ones(MIB, device=device)", "allocation")


@pytest.fixture(autouse=True)
def emptied():
    yield
    KEPT.clear()


@pytest.fixture(params=[{}, {"stacks": "python"}, {"enabled": "state", "stacks": "python"}], ids=str)
def recording(request):
    torch.cuda.memory._record_memory_history(**request.param)
    yield
    torch.cuda.memory._record_memory_history(None)


@pytest.mark.gpu
@pytest.mark.parametrize(("leak", "holder"), [(grow, "KEPT.append(tensor)"), (cycle, "box.append(box)")])
def test_check_names_the_holder_and_then_the_allocation(recording, leak, holder):
    finding = letgo.check(leak, calls=12).findings[0]
    assert (finding.device, finding.bytes_per_call) == ("cuda:0", 4 * MIB)
    assert (lines(finding)[0], lines(finding)[-1]) == ((holder, "observed"), ALLOCATED)


@pytest.mark.gpu
def test_why_scope_and_a_saved_capture_name_the_allocation(recording, tmp_path):
    with letgo.scope() as block:
        grow()
    letgo.save(letgo.capture(), tmp_path / "one.letgo")
    for report in block.report, letgo.why(KEPT[0]), letgo.analyze(letgo.load(tmp_path / "one.letgo")):
        assert ALLOCATED in lines(next(finding for finding in report.findings if "KEPT" in finding.expression))


@pytest.mark.gpu
def test_letgo_does_not_turn_the_recording_on():
    assert lines(letgo.check(grow, calls=12).findings[0]) == [("KEPT.append(tensor)", "observed")]
    assert not torch._C._cuda_isHistoryEnabled()


def test_the_blocks_of_a_real_snapshot_get_their_python_line():
    segments = pickle.loads(gzip.decompress((Path(__file__).parent / "data/cppstacks.pickle.gz").read_bytes()))[
        "segments"
    ]
    buffers = {("cuda:0", block["address"]) for segment in segments for block in segment["blocks"]}
    leaked = [origin for origin in origins_in(segments, buffers) if origin.stack[0].line == 12]
    assert {origin.stack for origin in leaked} == {(Frame("job/train.py", 12, "log_activations"),)}
    assert sum(len(origin.addresses) for origin in leaked) == 8
    assert not list(origins_in(segments, {("cuda:1", address) for _, address in buffers}))


def test_origins_survive_a_file_and_join_the_holder(tmp_path):
    stack = (Frame(__file__, allocate.__code__.co_firstlineno + 1, "allocate"),)
    gc.collect()  # other tests' cycles would come first
    for number in range(4):
        KEPT.append(allocate("cpu"))
        origin = Origin("cpu", tuple(tensor.data_ptr() for tensor in KEPT), stack)
        letgo.save(replace(letgo.capture(), origins=(origin,)), tmp_path / f"{number}.letgo")
    finding = letgo.analyze(*map(letgo.load, tmp_path.iterdir())).findings[0]
    assert (finding.kind, "KEPT" in finding.expression, lines(finding)[-1]) == ("growth", True, ALLOCATED)


def test_the_origin_of_a_target_is_that_of_its_buffer():
    KEPT.append(allocate("cpu"))
    origin = Origin("cpu", (KEPT[0].data_ptr(),), (Frame("job.py", 7, "step"),))
    capture = replace(take_capture(targets=[KEPT[0]]), origins=(origin,))
    (culprit,) = examine_target(capture).report({}).findings[0].culprits
    assert (culprit.file, culprit.line, culprit.evidence) == ("job.py", 7, "allocation")


def run(program):
    done = run_python("-X", "faulthandler", "-c", program)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split()


def test_naming_frames_does_not_import_the_compiler():
    program = """
import sys, torch
from torch._C._profiler import gather_traceback, symbolize_tracebacks
from letgo._capture.backends.torch_origins import inductor_left_alone
with inductor_left_alone(torch):
    print(symbolize_tracebacks([gather_traceback(True, False, False)])[0][0]["name"])
print("torch._dynamo" in sys.modules, "_inductor" in vars(torch))
"""
    assert run(program) == ["<module>", "False", "False"]


@pytest.mark.gpu
def test_a_capture_while_recording_does_not_import_the_compiler():
    program = """
import sys, torch, letgo
torch.cuda.memory._record_memory_history()
kept = torch.ones(8, device="cuda")
print(len(letgo.capture().origins), "torch._dynamo" in sys.modules)
"""
    assert run(program) == ["1", "False"]
