"""A session can start in a running process, and leaves nothing behind when it stops."""

from contextlib import contextmanager

import pytest
from support import needs, run_python, slow

from letgo._session import budget
from letgo._session.budget import TimeBudget
from letgo._session.hooks import patched
from letgo._session.recorder import Recorder
from letgo._session.session import Session

STARTS_LATE = """
import _thread, ctypes, gc, multiprocessing.popen_fork, signal, sys, time
import letgo
from letgo._session import marks
from letgo._session.job.conclusion import conclude
from letgo._session.job.settings import Settings
from letgo._session.job.watcher import JobWatcher

step, optimizer_hooks = letgo.step, {}
if sys.argv[1] == "torch":
    import torch
    from torch.optim.optimizer import _global_optimizer_post_hooks as optimizer_hooks
    step = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1).step

def hooks():
    handler = ctypes.create_string_buffer(256)
    ctypes.CDLL(None).sigaction(signal.SIGTERM, None, handler)
    tools = [sys.monitoring.get_tool(tool) for tool in range(6)] if hasattr(sys, "monitoring") else []
    return [
        _thread._count(), handler.raw[:8], [*gc.callbacks], [*sys.meta_path], marks.listeners, [*optimizer_hooks],
        dict(vars(multiprocessing.popen_fork.Popen)), tools, sys.gettrace(), gc.get_count()[0] >= 0,
    ]

kept = []
def leak(steps):
    for _ in range(steps):
        kept.append(bytearray(1 << 20))
        step()

leak(5)
before = hooks()
for attempt in "first", "second":
    watcher = JobWatcher(Settings(attempt), "command", is_main=True)
    watcher.start()
    leak(25)
    assert all(now != then for now, then in list(zip(hooks(), before))[:3])
    with letgo.guard():
        captures = watcher.session.stop().captures
    while _thread._count():  # a thread that has done its last work is counted a moment longer
        time.sleep(0.01)
    assert hooks() == before, (hooks(), before)
    leak(5)
    print(watcher.session.steps, [f.culprits[0].source for f in conclude(captures).findings if f.severity == "error"])
"""


@pytest.mark.parametrize("steps", ["marks", slow("torch")])
def test_a_job_session_starts_late_and_leaves_nothing(tmp_path, steps):
    if steps == "torch":
        needs("torch")
    (tmp_path / "late.py").write_text(STARTS_LATE)
    done = run_python("late.py", steps, cwd=tmp_path, timeout=120)
    assert done.stdout == "25 ['kept.append(bytearray(1 << 20))']\n" * 2, done.stderr


def test_a_start_that_fails_installs_nothing():
    class Owner:
        name = "own"

    @contextmanager
    def failing():
        raise OSError
        yield

    with pytest.raises(OSError):
        Session(Recorder()).start([patched(Owner, "name", "letgo"), patched(Owner, "other", 1), failing()])
    assert Owner.name == "own" and not hasattr(Owner, "other")


def test_a_fault_goes_to_the_handler_and_work_does_not_nest():
    faults, done = [], []
    session = Session(Recorder(), faults.append)
    session.run(lambda: 1 / 0)
    session.run(lambda: (session.run(lambda: done.append("inner")), done.append("outer")))
    assert [type(fault) for fault in faults] == [ZeroDivisionError] and done == ["outer"]


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(budget, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize(("saves_up", "due"), [(False, 1200), (True, 1100)])
def test_after_the_free_runs_work_waits_for_its_share(clock, saves_up, due):
    time = TimeBudget(60, share=0.01, free_runs=2, saves_up=saves_up)
    time.spend(9)
    assert time.allows()
    clock[0] = 1000
    time.spend(1.5)
    time.spend(0.5, runs=0)
    clock[0] = due - 1
    assert not time.allows() and time.allows(worth=2)
    clock[0] = due + 1
    assert time.allows()


def test_a_busy_machine_does_not_use_up_the_free_seconds(clock):
    time = TimeBudget(1)
    time.spend(5, cpu_seconds=0.6)
    assert time.allows()
    time.spend(0.6)
    assert not time.allows()
