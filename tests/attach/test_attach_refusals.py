"""Where `letgo attach` cannot get in, it says why and what to do, and the process goes on."""

import glob
import os
import shutil
import signal
import subprocess
import sys

import pytest
from jobs import LETGO, wait_for
from services import HAS_REMOTE_EXEC, Service, can_attach

from letgo._cli.main import main

pytestmark = can_attach

IDLE = "import sys\nprint('ready')\nsys.stdin.read()\nprint('unharmed')"
UNHARMED = (0, "unharmed", "")


@pytest.fixture
def refusal(capsys):
    def attach(*words):
        assert main(["attach", *map(str, words)]) == 2
        return capsys.readouterr().err

    return attach


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--for", "0"], "--for takes seconds"),
        (["--timeout", "nan"], "--timeout takes seconds"),
        (["--step", "app:serve"], "--step needs --for"),
        (["--for", "1", "--step", "serve"], "MODULE:FUNCTION"),
    ],
)
def test_bad_options(refusal, options, words):
    assert words in refusal(os.getpid(), *options)


def test_a_wrong_pid(refusal):
    assert "there is no process 99999999" in refusal(99_999_999)
    assert "is this command" in refusal(os.getpid())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as other:
        other.stdin.write(b"x")
        other.stdout.read(1)
        assert "not Python" in refusal(other.pid)
        other.stdin.close()
        os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT)
        assert "has ended" in refusal(other.pid)


def test_a_thread_and_a_stopped_process(tmp_path, refusal):
    source = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\n" + IDLE
    with Service(tmp_path, source) as service:
        (thread,) = set(os.listdir(f"/proc/{service.pid}/task")) - {str(service.pid)}
        assert f"attach to its process, {service.pid}" in refusal(thread)
        service.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, service.pid, os.WSTOPPED)
        assert f"kill -CONT {service.pid}" in refusal(service.pid)
        service.process.send_signal(signal.SIGCONT)
        assert service.finish() == UNHARMED


def test_no_debugger(tmp_path, refusal, monkeypatch):
    with Service(tmp_path, IDLE) as service:
        monkeypatch.setenv("PATH", str(tmp_path))
        words = refusal(service.pid, "--timeout", 0.2)
        assert ("install gdb or lldb" if HAS_REMOTE_EXEC else "needs gdb or lldb") in words
        assert service.finish() == UNHARMED and not list(service.temporary.iterdir())


@pytest.mark.parametrize(("version", "words"), [("3.9", "older than 3.11"), ("3.12", "-m letgo"), ("3.13", "-m letgo")])
def test_another_python(tmp_path, refusal, version, words):
    found = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python"))
    found += glob.glob(f"/usr/bin/python{version}")
    if not found or sys.version.startswith(f"{version}."):
        pytest.skip(f"needs Python {version} beside this one")
    with Service(tmp_path, IDLE, command=(found[0], "service.py")) as service:
        assert words in refusal(service.pid) and service.finish() == UNHARMED


def test_no_rights(tmp_path):
    """The process marks itself as not dumpable, and root gives up the capability that would override that."""
    drop = ["setpriv", "--bounding-set", "-sys_ptrace"] * (os.geteuid() == 0)
    if drop and not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    with Service(tmp_path, "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n" + IDLE) as service:
        done = subprocess.run([*drop, *LETGO, "attach", str(service.pid)], capture_output=True, text=True, timeout=60)
        assert done.returncode == 2 and "no right to attach" in done.stderr and "SYS_PTRACE" in done.stderr
        assert service.finish() == UNHARMED


@pytest.mark.slow
@pytest.mark.parametrize(
    "stuck",
    [
        "ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)",  # waits, and keeps the GIL
        "import signal\nsignal.signal(signal.SIGUSR1, lambda *_: 1 / 0)\n"  # computes, until a signal comes
        "try: __import__('re').match('(a*)*b', 'a' * 99)\nexcept ZeroDivisionError: input()",
    ],
    ids=["waiting", "computing"],
)
def test_a_main_thread_that_is_stuck_in_native_code(tmp_path, stuck):
    source = f"import re, signal, sys\nprint('ready')\n{stuck}\nprint('free')\nsys.stdin.read()\nprint('unharmed')"
    with Service(tmp_path, source) as service:
        for _ in range(2):
            done = service.attach("--timeout", 3)
            assert done.status == 2 and "native code" in done.stderr and "--timeout" in done.stderr
        if "SIGUSR1" in stuck:
            service.process.send_signal(signal.SIGUSR1)
        assert service.ask() == "free"
        wait_for(lambda: service.threads() == 1)
        assert service.attach().status == 3
        assert service.finish() == UNHARMED


@pytest.mark.slow
@pytest.mark.parametrize(("step", "words"), [("absent:f", "has not imported absent"), ("service:f", "no function f")])
def test_a_step_that_the_program_lacks(tmp_path, step, words):
    with Service(tmp_path, IDLE) as service:
        done = service.attach("--for", 1, "--step", step)
        assert done.status == 2 and words in done.stderr
        wait_for(lambda: service.threads() == 1)
        assert service.finish() == UNHARMED
