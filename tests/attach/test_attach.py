"""`letgo attach` on programs that were started without letgo."""

import json
import os
import shutil
import signal
import stat
import sys

import pytest
from jobs import wait_for
from services import Service, can_attach
from support import MIB, ROOT, needs, run_python, slow

pytestmark = can_attach

# It answers each line on stdin with all that letgo might have left behind.
LEAKING = """
import builtins, gc, os, signal, sys, threading, time
import numpy

def handle():
    if "--healthy" in sys.argv:
        answers.clear()
    answers.append(numpy.ones(1 << 15))  # <- culprit

def serve():
    while True:
        handle()
        time.sleep(0.02)

def state():
    tools = [sys.monitoring.get_tool(n) for n in range(6)] if hasattr(sys, "monitoring") else []
    signals = [line for line in open("/proc/self/status") if line.startswith(("SigCgt", "SigIgn", "SigBlk"))]
    return (
        sorted(sys.modules), sys.meta_path, sys.path, sorted(sys.path_importer_cache), id(builtins.__import__),
        gc.callbacks, gc.isenabled(), gc.get_threshold(), min(gc.get_count()) >= 0, sys.gettrace(), sys.getprofile(),
        sys.getswitchinterval(), tools, signals, sorted(globals()), handle.__code__.co_code, threading.active_count(),
        sorted(os.listdir("/proc/self/fd")), sorted(os.environ),
    )

thumbnails, answers = {n: numpy.ones(1 << 17) for n in range(20)}, []
threading.Thread(target=serve, daemon=True).start()
line = print("ready")
for line in sys.stdin:
    print(state())
"""


def held_by(outcome, name):
    (finding,) = [finding for finding in outcome.report["findings"] if f"`{name}`" in finding["summary"]]
    return finding["bytes_held"]


def has_left(service, threads):
    return service.threads() == threads and not list(service.temporary.iterdir())


def test_it_names_what_piled_up_and_then_what_grows_and_leaves_nothing_behind(tmp_path):
    with Service(tmp_path, LEAKING) as service:
        before, threads = service.ask(), service.threads()
        glimpse = service.attach()
        assert held_by(glimpse, "thumbnails") == pytest.approx(20 * MIB, rel=0.01)
        assert (glimpse.status, glimpse.errors) == (3, []) and "too_brief" in glimpse.limits

        watched = service.attach("--for", 3)
        (finding,) = watched.errors
        assert (watched.status, finding["kind"]) == (1, "growth") and service.blames_the_line(finding)
        assert held_by(watched, "thumbnails") == pytest.approx(20 * MIB, rel=0.01)
        wait_for(lambda: has_left(service, threads))
        assert service.ask() == before
        assert service.finish() == (0, "", "")


@pytest.mark.slow
def test_with_a_step_it_gives_the_bytes_of_each_call_and_puts_the_function_back(tmp_path):
    with Service(tmp_path, LEAKING) as service:
        before, threads = service.ask(), service.threads()
        (finding,) = service.attach("--for", 6, "--step", "service:handle").errors
        assert finding["bytes_per_call"] == pytest.approx(MIB / 4, rel=0.01) and service.blames_the_line(finding)
        wait_for(lambda: has_left(service, threads))
        assert service.ask() == before


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--step", "service:handle")])
def test_a_healthy_program_passes(tmp_path, options):
    with Service(tmp_path, LEAKING, "--healthy") as service:
        assert service.attach("--for", 6, *options).report["verdict"] == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("debugger", ["gdb", "lldb"])
@pytest.mark.parametrize("wait", ["sys.stdin.read()", "while not select.select([0], [], [], 0)[0]: sum(range(99999))"])
def test_each_debugger_enters_a_program_that_waits_or_computes(tmp_path, debugger, wait):
    if not shutil.which(debugger):
        pytest.skip(f"needs {debugger}")
    with Service(tmp_path, f"import numpy, select, sys\nkept = numpy.ones(1 << 20)\nprint(1)\n{wait}") as service:
        assert held_by(service.attach("--debugger", debugger), "kept") == pytest.approx(8 * MIB, rel=0.01)
        assert service.finish() == (0, "", "")


@pytest.mark.slow
def test_the_exchange_is_private_and_a_second_visitor_is_turned_away(tmp_path):
    with Service(tmp_path, LEAKING) as service, service.start_attach("--for", 600) as first:
        wait_for(service.captures)
        (folder,) = service.temporary.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        second = service.attach()
        assert second.status == 2 and "another `letgo attach` is at work" in second.stderr

        first.send_signal(signal.SIGINT)  # ends the watch early, with a report
        report = json.loads(first.communicate(timeout=60)[0])
        assert report["verdict"] == "inconclusive" and "thumbnails" in json.dumps(report["findings"])


@pytest.mark.slow
def test_it_removes_itself_when_the_command_is_killed(tmp_path):
    with Service(tmp_path, LEAKING) as service:
        before, threads = service.ask(), service.threads()
        with service.start_attach("--for", 600, "--step", "service:handle") as command:
            wait_for(service.captures)
            command.kill()
        wait_for(lambda: has_left(service, threads))
        assert service.ask() == before


@pytest.mark.slow
def test_a_program_that_exits_meanwhile_is_reported_on_and_keeps_its_status(tmp_path):
    with Service(tmp_path, LEAKING + "sys.exit(7)") as service, service.start_attach("--for", 600) as command:
        wait_for(service.captures)
        assert service.finish() == (7, "", "")
        assert "thumbnails" in command.communicate(timeout=60)[0]


@pytest.mark.slow
def test_a_child_that_is_forked_meanwhile_has_nothing_of_letgos_and_can_be_attached_to(tmp_path):
    source = """
    import gc, os, sys, numpy
    kept = numpy.ones(1 << 20)
    print("ready")
    input()
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
    print(os.getpid(), len(gc.callbacks), min(gc.get_count()) >= 0)
    sys.stdin.read()
    """
    with Service(tmp_path, source) as service:
        with service.start_attach("--for", 600) as command:
            wait_for(service.captures)
            child, *state = service.ask().split()
            command.send_signal(signal.SIGINT)
            assert f"attach to one of them: {child}" in command.communicate(timeout=60)[0]
        assert state == ["0", "True"]
        assert held_by(service.attach(pid=child), "kept") == pytest.approx(8 * MIB, rel=0.01)
        assert service.finish() == (0, "", "")


@pytest.mark.slow
def test_a_program_that_gevent_has_patched(tmp_path):
    needs("gevent")
    source = """
    from gevent import monkey; monkey.patch_all()
    import gevent, numpy, select, time
    def serve(answers=[]):
        while True:
            answers.append(numpy.ones(1 << 15))  # <- culprit
            time.sleep(0.02)
    gevent.spawn(serve)
    print("ready")
    select.select([0], [], [])
    """
    with Service(tmp_path, source) as service:
        (finding,) = service.attach("--for", 4).errors
        assert service.blames_the_line(finding) and service.finish() == (0, "", "")


@pytest.mark.slow
def test_a_training_job_has_its_optimizers_steps(tmp_path):
    needs("torch")
    source = """
    import select, time, torch
    model, losses = torch.nn.Linear(512, 512), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    print("ready")
    while not select.select([0], [], [], 0.02)[0]:
        output = model(torch.randn(64, 512))
        output.square().mean().backward()
        optimizer.step(), optimizer.zero_grad()
        losses.append(output.detach())  # <- culprit
    from torch.optim.optimizer import _global_optimizer_post_hooks
    print(len(_global_optimizer_post_hooks))
    """
    with Service(tmp_path, source) as service:
        (finding,) = service.attach("--for", 20).errors
        assert finding["bytes_per_call"] == pytest.approx(MIB / 8, rel=0.02) and service.blames_the_line(finding)
        assert service.finish() == (0, "0", "")


@pytest.mark.slow
def test_a_program_that_is_already_watched(tmp_path):
    command = sys.executable, "-m", "letgo", "run", "service.py"
    with Service(tmp_path, LEAKING.replace('"ready"', "os.getpid()"), command=command) as service:
        (finding,) = service.attach("--for", 4, pid=service.first_line).errors
        assert service.blames_the_line(finding)
        status, _, stderr = service.finish()
        assert status == 0 and "answers.append" in stderr and "fault" not in stderr


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_the_folder_belongs_to_the_targets_user(tmp_path):
    source = "import os, sys\nos.setuid(65534)\nprint('ready')\nsys.stdin.read()"
    with Service(tmp_path, source) as service:
        from letgo._launch.attach.client import _exchange_with
        from letgo._launch.attach.exchange import Request
        from letgo._launch.attach.target import Target

        target = Target(service.pid)
        with _exchange_with(target, Request(0, "", 1)) as (exchange, _):
            paths = [exchange.folder, *(entry.path for entry in os.scandir(exchange.folder))]
            assert {(os.stat(path).st_uid, os.stat(path).st_mode & 0o77) for path in paths} == {(65534, 0)}
        target.close()


@pytest.mark.parametrize("device", [slow("cpu"), pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])])
def test_many_attaches_change_no_result_of_a_training_job(device):
    needs("torch")
    done = run_python(ROOT / "tests/reliability/attaches.py", 20 if device == "cuda" else 3, "--train", device)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_many_attaches_change_no_result_of_busy_threads():
    done = run_python(ROOT / "tests/reliability/attaches.py", 10)
    assert done.returncode == 0, done.stdout + done.stderr
