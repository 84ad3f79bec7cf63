"""A pass means that letgo watched the whole job. Anything less is inconclusive, with the cause."""

import signal
import sys
import textwrap

import pytest
from jobs import Job
from support import MIB, run_letgo

from letgo._model.job_state import JobState
from letgo._observe.job.coverage import late_climbs

PRELUDE = """
import ctypes, multiprocessing, os, resource, signal, subprocess, sys, time
import letgo
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def work(steps=25):
    for _ in range(steps):
        letgo.step()
"""


def job_of(tmp_path, source):
    return Job(tmp_path, PRELUDE + textwrap.dedent(source))


def causes(done):
    return {limit["code"]: limit["message"] for limit in done.report["limits"]}


def assert_inconclusive(job, done, code, words):
    assert done.report["verdict"] == "inconclusive" and words in causes(done)[code], done.report["limits"]
    assert "nothing_watched" not in done.limits
    later = job.offline()
    assert (later.status, later.report) == (3, done.report)


ENDINGS = {
    "segfault": ("work(); ctypes.string_at(0)", -signal.SIGSEGV, "killed", "SIGSEGV"),
    "SIGKILL before any step": ("os.kill(os.getpid(), 9)", -signal.SIGKILL, "killed", "SIGKILL"),
    "SIGTERM": ("work(); os.kill(os.getpid(), 15)", -signal.SIGTERM, "killed", "SIGTERM"),
    "a status": ("work(); sys.exit(7)", 7, "command_failed", "status 7"),
    "an error before any step": ("{}[0]", 1, "command_failed", "KeyError"),
    "os._exit": ("work(); os._exit(0)", 3, "not_watched_to_end", "after step 19"),
    "os._exit before any step": ("os._exit(0)", 3, "not_watched_to_end", "os._exit"),
    "exec": ("work(); os.execv(sys.executable, [sys.executable, '-c', ''])", 3, "not_watched_to_end", "exec"),
}


@pytest.mark.parametrize(("source", "status", "code", "words"), ENDINGS.values(), ids=ENDINGS)
def test_a_command_that_ends_badly_does_not_pass(tmp_path, source, status, code, words):
    job = job_of(tmp_path, source)
    done = job.run(options=["--check"])
    assert done.status == status
    assert_inconclusive(job, done, code, words)


def test_a_command_that_starts_itself_again_before_any_work_passes(tmp_path):
    job = job_of(tmp_path, "work() if sys.argv[1:] else os.execv(sys.executable, [*sys.orig_argv, 'again'])")
    assert job.run(options=["--check"]).status == 0


def test_a_server_that_handles_sigterm_passes(tmp_path):
    job = job_of(tmp_path, "signal.signal(15, lambda *_: sys.exit()); work(); print(flush=True); sys.stdin.read()")
    process = job.start("--check")
    process.terminate()
    assert job.finish(process).status == 0


def test_a_folder_without_its_outcome_does_not_pass(tmp_path):
    job = job_of(tmp_path, "work()")
    assert job.run().report["verdict"] == "pass"
    job.files("outcome")[0].unlink()
    later = job.offline()
    assert later.status == 3 and "no_outcome" in later.limits


CHILD = """
def child():
    {}
if __name__ == "__main__":
    work()
    if sys.argv[1] == "subprocess":
        subprocess.run([sys.executable, "-c", "import job; job.child()"])
    else:
        worker = multiprocessing.get_context(sys.argv[1]).Process(target=child)
        worker.start()
        worker.join()
"""


@pytest.mark.parametrize(
    ("method", "body", "code", "words"),
    [
        ("fork", "work(); raise KeyError", "worker_failed", "status 1"),
        ("fork", "ctypes.string_at(0)", "worker_failed", "SIGSEGV"),
        ("fork", "work(); os._exit(0)", "not_watched_to_end", "after step 19"),
        ("forkserver", "raise KeyError", "worker_failed", "status 1"),
        ("subprocess", "work(); raise KeyError", "worker_failed", "KeyError"),
        ("subprocess", "work(); os.kill(os.getpid(), 9)", "not_watched_to_end", "after step 19"),
    ],
)
@pytest.mark.slow
def test_a_child_whose_death_the_program_ignores_does_not_pass(tmp_path, method, body, code, words):
    job = job_of(tmp_path, CHILD.format(body))
    done = job.run(method)
    assert done.status == 0
    assert_inconclusive(job, done, code, words)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_workers_that_are_ended_in_the_ordinary_ways_pass(tmp_path, method):
    source = """
    def serve(ready):
        work()
        ready.set()
        signal.pause()
    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        with context.Pool(2) as pool:
            pool.map(work, [25, 25])
        idle = context.Process(target=signal.pause)
        idle.start()
        idle.kill()
        idle.join()
        ready = context.Event()
        context.Process(target=serve, args=(ready,), daemon=True).start()
        ready.wait()
        subprocess.run([sys.executable, "-c", "import an_optional_library"])
    """
    done = job_of(tmp_path, source).run(method, options=["--check"])
    assert done.status == 0, done.report["limits"]


LATE_LEAK = """
kept = []
def leak(steps):
    for _ in range(steps):
        kept.append(bytearray(4 << 20))  # <- culprit
        letgo.step()
        time.sleep(0.001)
"""
NO_WRITES = "resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))\n"


def test_a_leak_is_still_found_once_nothing_can_be_written(tmp_path):
    job = job_of(tmp_path, f"{LATE_LEAK}work()\n{NO_WRITES}leak(60)")
    done = job.run(options=["--check"])
    (finding,) = done.errors
    assert done.status == 1 and job.blames_the_line(finding) and done.stderr.count("cannot write captures") == 1
    assert job.offline().report == done.report


@pytest.mark.slow
def test_captures_that_are_kept_in_memory_are_no_leak(tmp_path):
    done = job_of(tmp_path, f"{NO_WRITES}data = [[bytearray(1 << 16)] for _ in range(3000)]\nwork()").run()
    assert (done.report["verdict"], done.report["findings"]) == ("pass", []) and "captures_not_written" in done.limits


def test_a_leak_is_reported_when_the_supervisor_cannot_write_either(tmp_path):
    ruin = "import shutil\nshutil.rmtree('captures')\nopen('captures', 'w').close()\n"
    job = job_of(tmp_path, f"{LATE_LEAK}{ruin}leak(25)")
    done = job.run()
    assert job.blames_the_line(done.errors[0]) and "no_outcome" not in done.limits


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize(("rest", "verdict"), [("work(60)", "inconclusive"), ("leak(80)", "fail")])
@pytest.mark.slow
def test_captures_are_tried_again_after_memory_was_short(tmp_path, rest, verdict):
    source = """
data = [bytearray(1 << 16) for _ in range(20)]
work(2)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 20), -1))
work(20)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
"""
    done = job_of(tmp_path, LATE_LEAK + source + rest).run()
    assert done.report["verdict"] == verdict and "at step 6" in causes(done)["capture_failed"]
    assert done.stderr.count("too little host memory") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_one_long_step_that_leaves_no_room_for_a_capture_spoils_no_pass(tmp_path):
    source = """
import time
work(30)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (17 << 20), -1))
parts = []
while len(parts) < 15:
    parts.append(bytearray(1 << 20))
    time.sleep(0.1)
print(sum(map(sum, parts)))
del parts
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
work(30)
"""
    done = job_of(tmp_path, LATE_LEAK + source).run()
    assert "too little host memory" in done.stderr and done.report["verdict"] == "pass"


def test_a_fault_in_letgo_is_named(tmp_path):
    source = """
    work(3)
    for module in __import__("gc").get_objects():  # the watcher's modules are not in sys.modules
        if type(module) is type(sys) and module.__name__ == "letgo._capture.process":
            module.this_process = None
    work(100)
    """
    job = job_of(tmp_path, source)
    with pytest.raises(AssertionError, match="a fault in letgo"):
        job.run()
    assert job.offline().status == 3 and "TypeError" in causes(job.offline())["letgo_fault"]
    assert "not_watched_to_end" not in job.offline().limits


def test_a_torch_whose_steps_cannot_be_seen_is_named(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '1.13'")
    job = job_of(tmp_path, "import torch")
    with pytest.raises(AssertionError, match="cannot attach"):
        job.run()
    assert job.offline().status == 3 and "torch 1.13" in causes(job.offline())["steps_unseen"]


def test_steps_are_seen_in_a_torch_before_2_3(tmp_path):
    package = tmp_path / "torch"
    (package / "optim").mkdir(parents=True)
    (package / "__init__.py").write_text("class compiler: pass\nclass _utils: is_compiling = bool")
    (package / "optim" / "optimizer.py").write_text("hooks = []\nregister_optimizer_step_post_hook = hooks.append")
    source = "from torch.optim.optimizer import hooks\nprint(len(hooks))"
    job = job_of(tmp_path, source)
    assert run_letgo("run", job.name, cwd=tmp_path).stdout == "1\n"


def test_memory_that_piles_up_in_the_last_steps_is_no_pass_and_its_holder_is_named(tmp_path):
    job = job_of(tmp_path, f"{LATE_LEAK}work(90)\nleak(6)")
    done = job.run()
    assert_inconclusive(job, done, "too_few_steps", "piled up on cpu")
    assert "kept" in done.report["findings"][0]["summary"]


def test_a_last_evaluation_and_a_last_save_pass(tmp_path):
    source = "work(90)\nscores = bytearray(99 << 20)\nwork(1)\nstate = bytearray(99 << 20)\nwork(1)\nend = bytes(state)"
    assert job_of(tmp_path, source).run(options=["--check"]).status == 0


FLAT, RAMP = [500] * 8, [500 + 32 * step for step in range(1, 9)]


@pytest.mark.parametrize(
    ("levels", "peak", "rate", "climbs"),
    [
        pytest.param(FLAT + RAMP, 500, 0, True, id="a late leak"),
        pytest.param(FLAT + RAMP, 500, 1, True, id="on top of a slow one"),
        pytest.param(FLAT + [n + 9 * (at % 2) for at, n in enumerate(RAMP)], 500, 0, True, id="with noise"),
        pytest.param([500 + 32 * (step // 4) for step in range(16)], 500, 0, True, id="at every fourth step"),
        pytest.param(FLAT + RAMP, 900, 0, False, id="below an earlier peak"),
        pytest.param(FLAT + RAMP, 500, 32, False, id="at the rate that was judged"),
        pytest.param(RAMP + RAMP[-1:] * 8, 500, 0, False, id="levelled off"),
        pytest.param([500, 700, 520, 650, 510, 600, 690, 900], 0, 0, False, id="batches of random size"),
        pytest.param([500 + step / 4 for step in range(16)], 500, 0, False, id="creep"),
    ],
)
def test_what_counts_as_a_late_climb(levels, peak, rate, climbs):
    readings = tuple((step, int(level * MIB)) for step, level in enumerate(levels, 100))
    series = [JobState(steps=step, levels={"cpu": step * rate * MIB}) for step in (1, 6, 12, 19)]
    log = JobState(readings={"cpu": readings}, peaks={"cpu": peak * MIB})
    assert any(late_climbs(log, series)) == climbs


@pytest.mark.slow
def test_a_data_loaders_workers_do_not_spoil_the_pass(tmp_path):
    source = """
    import torch
    if __name__ == "__main__":
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.1)
        for lasting in False, True:
            loader = torch.utils.data.DataLoader(range(15), num_workers=1, persistent_workers=lasting)
            for _ in loader:
                optimizer.step()
    """
    done = job_of(tmp_path, source).run(options=["--check"])
    assert done.status == 0 and "no_steps" not in done.limits
