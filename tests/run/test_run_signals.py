"""Signals reach the program as they would without letgo. Each job here has a session or a process group of its own."""

import contextlib
import ctypes
import os
import pty
import select
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from jobs import ENV, LETGO, Job, wait_for
from support import needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

CATCHABLE = sorted(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
LAST = max(CATCHABLE)

HANDLES = """
import os, signal
reader, writer = os.pipe2(os.O_NONBLOCK)
os.set_blocking(reader, True)
signal.set_wakeup_fd(writer)
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, lambda number, frame: None)
print(os.getpid(), flush=True)
while True:
    print(os.read(reader, 1)[0], flush=True)
"""
WAITS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid(), flush=True)
while True:
    got = signal.sigwaitinfo(signal.valid_signals())
    print(got.si_signo, *[got.si_status] * (got.si_code == -1), flush=True)
"""
IDLES = "import os, sys\nprint(os.getpid(), flush=True)\nsys.stdin.readline()\nprint('went on')"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(source, *options, name="job.py"):
        job = Job(tmp_path, source, name)
        started.append(job.start(*options, process_group=0))  # in a new session, the kernel would drop SIGTSTP
        return job, started[-1]

    yield start
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def next_line(process):
    """Unbuffered, so that a signal that never arrives fails the test and does not hang it."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], 30)[0], "nothing arrived"
        line += (byte := os.read(process.stdout.fileno(), 1))
        assert byte, "the job has ended"
    return line.decode().strip()


def the_rest(process):
    """Signals are passed on in order, so a repeat would come before this one."""
    os.kill(process.pid, LAST)
    return list(iter(lambda: next_line(process), str(LAST)))


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to letgo", "to the group"])
@pytest.mark.parametrize("source", [HANDLES, WAITS], ids=["handler", "sigwait"])
@pytest.mark.slow
def test_every_signal_arrives_once(start, source, send):
    job, process = start(source)
    for number in CATCHABLE[:-1]:
        send(process.pid, number)
        assert next_line(process) == str(number)
    assert the_rest(process) == [] and not job.files("request")


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to letgo", "to the group"])
def test_a_burst_of_real_time_signals_keeps_its_count(start, send):
    _, process = start(WAITS)
    for _ in range(200):
        send(process.pid, signal.SIGRTMIN)
    assert the_rest(process) == [str(int(signal.SIGRTMIN))] * 200


def test_a_queued_signal_keeps_its_value(start):
    _, process = start(WAITS)
    ctypes.CDLL(None).sigqueue(process.pid, int(signal.SIGRTMIN), ctypes.c_void_p(1234))
    assert the_rest(process) == [f"{signal.SIGRTMIN:d} 1234"]


@pytest.mark.skipif(not shutil.which("pkill"), reason="needs pkill")
def test_a_signal_by_the_scripts_name_arrives_once(start):
    _, process = start(WAITS, name="train_for_long.py")
    subprocess.run(["pkill", f"-{signal.SIGRTMIN:d}", "-g", str(process.pid), "-f", "train_for_long.py"], check=True)
    assert the_rest(process) == [str(int(signal.SIGRTMIN))]


def test_a_signal_to_the_parent_does_not_come_back(start):
    _, process = start(WAITS.replace("print(os", "os.kill(os.getppid(), signal.SIGUSR2)\nprint(os"))
    assert the_rest(process) == []


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGPWR", "SIGRTMIN"])
@pytest.mark.slow
def test_a_signal_that_is_not_handled_kills_the_program_and_the_report_is_written(start, name):
    job, process = start(IDLES)
    process.send_signal(getattr(signal, name))
    done = job.finish(process)
    assert done.status == -getattr(signal, name) and done.report


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to letgo", "to the group"])
def test_the_parent_sees_each_stop_and_the_program_goes_on_after_it(start, send):
    job, process = start(IDLES)
    for number in signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU:
        send(process.pid, number)
        wait_for(lambda: is_stopped(process.pid) and is_stopped(job.first_line))
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == number
        send(process.pid, signal.SIGCONT)
        wait_for(lambda: not is_stopped(job.first_line))
    for _ in range(50):
        send(process.pid, signal.SIGTSTP)
        send(process.pid, signal.SIGCONT)
    assert job.finish(process, "\n").stdout == "went on\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGCONT, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_letgo_follows_a_program_that_is_stopped_behind_its_back(start, number, status):
    job, process = start(IDLES)
    os.kill(int(job.first_line), signal.SIGSTOP)
    wait_for(lambda: is_stopped(process.pid))
    os.kill(int(job.first_line), number)
    assert job.finish(process, "\n").status == status


def test_a_group_that_was_stopped_goes_on_when_letgo_is_continued(start):
    job, process = start(IDLES)
    os.killpg(process.pid, signal.SIGSTOP)
    wait_for(lambda: is_stopped(process.pid) and is_stopped(job.first_line))
    os.kill(process.pid, signal.SIGCONT)
    wait_for(lambda: not is_stopped(job.first_line))
    assert job.finish(process, "\n").stdout == "went on\n"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.slow
def test_at_a_terminal_the_keys_work_and_the_way_to_a_capture_is_said(tmp_path):
    Job(tmp_path, "print('ready', 1 + 1)\nprint('read', input().upper())\ninput()")
    terminal, its_side = pty.openpty()
    shell = subprocess.Popen(
        [sys.executable, "-c", "import os; os.login_tty(0); os.execlp('bash', 'bash', '--norc', '-i')"],
        stdin=its_side,
        cwd=tmp_path,
        env=os.environ | ENV | {"HISTFILE": "", "LC_ALL": "C"},
    )

    def enter(keys, until):
        os.write(terminal, keys.encode())
        shown = ""
        while until not in shown:
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 4096).decode()
        return shown

    try:
        shown = enter(f"{shlex.join(LETGO)} run job.py\n", "ready 2")
        (request,) = tmp_path.glob("letgo-captures/*/capture-now")
        assert f"touch {request.relative_to(tmp_path)}" in shown
        request.touch()
        enter("", "-request.letgo")
        enter("\x1a", "Stopped")
        enter("bg; wait; jobs -l\n", "tty input")
        enter("fg\n", "run job.py")
        enter("text\n", "read TEXT")
        time.sleep(0.5)  # Python misses a signal that comes just before it starts to read
        assert "KeyboardInterrupt" in enter("\x03", "the captures are in") and not request.exists()
    finally:
        os.close(terminal)  # the shell hangs up on its jobs
        os.close(its_side)
        shell.wait(60)


CHILDREN = """
import multiprocessing, signal, subprocess, sys
def wait(pipe):
    pipe.send(None)
    pipe.recv()
if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, signal.signal(signal.SIGUSR1, print))  # as a framework's teardown does
    ours, theirs = multiprocessing.Pipe()
    children = [multiprocessing.get_context(how).Process(target=wait, args=(theirs,)) for how in ("fork", "spawn")]
    for child in children:
        child.start(), ours.recv()
    other = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    print("ready", flush=True)
    sys.stdin.readline()
    for child in children:
        child.kill(), child.join()
    other.communicate()
    print([child.exitcode for child in children], other.returncode)
"""
LOADER = """
import sys, torch
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=2))
print(next(batches), next(batches), flush=True)
sys.stdin.readline()
print(len(list(batches)))
"""
RESETS = f"import signal\nsignal.signal(signal.SIGUSR1, signal.SIG_DFL)\n{IDLES}"


@pytest.mark.parametrize(
    ("source", "send", "output"),
    [
        pytest.param(CHILDREN, os.killpg, "[-9, -9] 0\n", id="children"),
        pytest.param(LOADER, os.killpg, "98\n", id="DataLoader", marks=pytest.mark.slow),
        pytest.param(RESETS, os.kill, "went on\n", id="default action"),
    ],
)
@pytest.mark.slow
def test_a_chosen_signal_asks_for_a_capture_and_kills_nothing(start, source, send, output):
    if source is LOADER:
        needs("torch")
    job, process = start(source, "--signal", "USR1")
    send(process.pid, signal.SIGUSR1)
    wait_for(lambda: job.files("request") or process.poll() is not None)
    done = job.finish(process, "\n")
    assert (done.status, done.stdout) == (0, output) and job.files("request")


@pytest.mark.parametrize("source", [HANDLES, WAITS], ids=["handler", "sigwait"])
def test_a_program_that_wants_the_chosen_signal_still_gets_it(start, source):
    job, process = start(source, "--signal", "USR2")
    process.send_signal(signal.SIGUSR2)
    assert next_line(process) == str(int(signal.SIGUSR2)) and the_rest(process) == []
    wait_for(lambda: job.files("request"))


def test_sigterm_ends_a_program_whose_crash_reporter_passes_it_on(start):
    job, process = start(f"import faulthandler\nfaulthandler.register(15, chain=True)\n{IDLES}")
    process.terminate()
    wait_for(lambda: process.poll() is not None)
    done = job.finish(process)
    assert done.status == -signal.SIGTERM and done.stderr.count("Current thread") == 1 and job.files("sigterm")


def test_what_the_parent_ignores_or_blocks_is_inherited(tmp_path):
    def prepare():
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGCHLD:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    command = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
    plain, watched = (
        subprocess.run([*before, *command], preexec_fn=prepare, cwd=tmp_path, capture_output=True, check=True).stdout
        for before in ([], [*LETGO, "exec", "--"])
    )
    assert watched == plain
