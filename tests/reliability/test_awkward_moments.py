"""No crash, no deadlock, and the program's results are bit for bit the same. The programs are in moments.py."""

import sys
from pathlib import Path

import pytest
from support import run_python

PROGRAM = Path(__file__).with_name("moments.py")
MOMENTS = ["in_del", "in_a_collection", "in_a_signal_handler", "in_a_forked_child", "among_eight_threads"]
ON_LINUX = ["with_memory_nearly_gone"] * (sys.platform == "linux")
AT_EXIT = ["at_exit", "in atexit", "during shutdown"]


def lines_of(library, *moments):
    # The debug allocator overwrites what is freed, so that a stale pointer crashes.
    result = run_python("-Wignore", "-Xfaulthandler", PROGRAM, library, *moments, env={"PYTHONMALLOC": "debug"})
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


@pytest.mark.parametrize("moment", MOMENTS + ON_LINUX)
@pytest.mark.slow
def test_a_capture_in_plain_python(moment):
    assert lines_of("plain", moment) == [moment]


def test_a_capture_at_exit():
    assert lines_of("plain", "at_exit") == AT_EXIT


def test_the_walker_survives_any_failed_allocation():
    pytest.importorskip("_testcapi")
    assert lines_of("plain", "when_any_allocation_fails") == ["when_any_allocation_fails"]


@pytest.mark.slow
def test_captures_around_and_inside_backward():
    pytest.importorskip("torch")
    assert lines_of("torch", *MOMENTS, *ON_LINUX, "at_exit") == MOMENTS + ON_LINUX + AT_EXIT


@pytest.mark.slow
def test_a_capture_is_whole_while_torch_is_clearing_a_pointer():
    pytest.importorskip("torch")
    overwriting = {"PYTHONMALLOC": "debug", "MALLOC_PERTURB_": "165"}
    result = run_python("-Xfaulthandler", PROGRAM.with_name("races.py"), env=overwriting)
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.split()) == 8


def test_captures_beside_busy_threads_change_nothing():
    pytest.importorskip("torch")
    result = run_python(PROGRAM.with_name("busy_threads.py"), "25", env={"MALLOC_PERTURB_": "165"})
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("25 captures")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_capture_refuses_before_memory_runs_out_inside_torch():
    pytest.importorskip("torch")
    assert lines_of("torch", "with_no_room_for_the_autograd_graph") == ["with_no_room_for_the_autograd_graph"]


ALARM_IN_EACH_FUNCTION = """
import signal, sys, letgo

def ring(number, frame):
    raise TimeoutError

def ring_in_a_new_function(frame, event, argument):
    code = frame.f_code
    if event == "call" and "letgo" in code.co_filename and not code.co_flags & 0x20 and code not in rung:
        rung.append(code)
        signal.raise_signal(signal.SIGALRM)

signal.signal(signal.SIGALRM, ring)
kept, rung, caught = [bytearray(1 << 20)], [], 0
letgo.capture()
while len(rung) == caught:
    sys.setprofile(ring_in_a_new_function)
    try:
        letgo.capture()
        break
    except TimeoutError:
        caught += 1
    finally:
        sys.setprofile(None)
print(caught, *(code.co_qualname for code in rung[caught:]))
"""


def test_the_programs_alarm_gets_out_of_each_function_of_a_capture():
    result = run_python("-c", ALARM_IN_EACH_FUNCTION)
    assert result.stderr == ""
    caught, *swallowed_in = result.stdout.split()
    assert (int(caught) > 30, swallowed_in) == (True, [])
