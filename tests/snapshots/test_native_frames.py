"""torch records native frames among Python's, and names them in three ways."""

import json

import pytest
from recording import stack
from support import run_python

from letgo._formats.snapshot.stacks import Stacks

PROGRAM = """
import json, sys, threading
from torch._C._profiler import gather_traceback, symbolize_tracebacks
def allocate():
    print(json.dumps(symbolize_tracebacks([gather_traceback(True, True, True)])[0]))
def step(_):
    eval("allocate()")
def main():
    list(map(step, [0]))
main()
threading.Thread(target=main).start()
"""


def python_frames(frames):
    stacks = Stacks()
    number = stacks.number(frames)
    return [frame.function for frame in stacks.all()[number]]


@pytest.mark.parametrize("mode", ["dladdr", pytest.param("fast", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_script_without_a_suffix_is_told_from_the_interpreter(tmp_path, mode):
    (tmp_path / "train").write_text(PROGRAM)
    done = run_python(tmp_path / "train", env={"TORCH_SYMBOLIZE_MODE": mode})
    main, thread = (python_frames(json.loads(line)) for line in done.stdout.splitlines())
    calls = ["allocate", "<module>", "step", "main"]
    assert (main, thread) == ([*calls, "<module>"], [*calls, "run", "_bootstrap_inner", "_bootstrap"])


LOOP = "/usr/lib/libpython3.12.so.1.0:1200:_PyEval_EvalFrameDefault"


@pytest.mark.parametrize(
    "frames",
    [
        ["python3.12:90:cfunction_call", "train:3:step", "python3.12:70:_PyEval_EvalFrameDefault", "python3.12:9:run"],
        ["/usr/include/c++/13/functional:591:operator()", "a.cpp:1:f", "train:3:step", LOOP],
        ["<artificial>:12:method_vectorcall", "train:3:step", LOOP],
        ["train:3:step", LOOP, "/opt/server:4096:handle_request", "libc.so.6:99:clone"],
        [LOOP, "libc.so.6:99:__libc_start_main", "/opt/server:4096:_start", "train:3:step"],
        ["train:3:step"],
    ],
    ids=["a static interpreter", "a header", "link-time code", "an embedding program", "left over", "Python alone"],
)
def test_frames_whose_files_say_nothing(frames):
    assert python_frames(stack(*frames)) == ["step"]
