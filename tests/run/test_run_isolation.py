"""The program and letgo share a process, and nothing else: no thread, module or patch of one reaches the other."""

import os
import subprocess
import sys

import pytest
from jobs import ENV, Job
from support import needs, run_letgo, run_python

import letgo


def is_unchanged(folder, source, options=(), env=None):
    """Runs the program with and without letgo, and returns the outcome with."""
    job = Job(folder, source)
    command = [sys.executable, job.name]
    plain = subprocess.run(command, cwd=folder, env=os.environ | ENV | (env or {}), capture_output=True, text=True)
    assert plain.returncode == 0, plain.stderr
    outcome = job.run(options=options, env=env)
    assert (outcome.status, outcome.stdout) == (0, plain.stdout), outcome.stderr
    assert job.files() and "cannot watch" not in outcome.stderr, outcome.stderr
    return outcome


def test_finalizers_and_collection_callbacks_run_on_the_programs_thread(tmp_path):
    source = """
        import gc, sqlite3, threading, time
        import letgo

        database, threads = sqlite3.connect(":memory:"), set()
        database.execute("create table done(x)")
        gc.callbacks.append(lambda phase, info: threads.add(threading.get_ident()))

        class Batch:
            def __init__(self):
                self.itself, self.data = self, bytearray(1 << 22)

            def __del__(self):
                database.execute("insert into done values (1)")

        for _ in range(30):
            Batch()
            time.sleep(0.02)
            letgo.step()
        gc.collect()
        print(database.execute("select count(*) from done").fetchone(), threads == {threading.get_ident()})
    """
    is_unchanged(tmp_path, source)


LEAK = """
        import letgo

        def leak(steps=25, kept=[]):
            for _ in range(steps):
                kept.append(bytearray(1 << 20))  # <- culprit
                letgo.step()
"""


@pytest.mark.parametrize("steps_before", [0, 3])
@pytest.mark.slow
def test_audit_hooks_run_on_the_programs_thread(tmp_path, steps_before):
    ending = f"""
        import sys, threading
        leak({steps_before})
        threads, events = set(), set()
        sys.addaudithook(lambda event, arguments: (threads.add(threading.get_ident()), events.add(event)))
        leak()
        sys.addaudithook(lambda event, arguments: events.add("second " + event))
        sys.audit("own")
        print(threads == {{threading.get_ident()}}, {{"own", "second own"}} <= events)
    """
    assert is_unchanged(tmp_path, LEAK + ending, options=["--guard"]).errors


def test_the_program_pops_its_own_collection_callback(tmp_path):
    ending = """
        import gc
        gc.callbacks.append(own := lambda phase, info: None)
        leak()
        print(gc.callbacks.pop() is own)
    """
    is_unchanged(tmp_path, LEAK + ending)


@pytest.mark.slow
def test_no_warning_goes_into_a_file_that_has_the_number_of_stderr(tmp_path):
    ending = """
        import os
        os.close(2)
        with open("results", "w+") as results:
            leak(300)
            results.seek(0)
            print(results.fileno(), repr(results.read()))
    """
    assert is_unchanged(tmp_path, LEAK + ending).errors


def test_letgo_leaves_no_module_that_could_stand_in_for_one_of_the_programs(tmp_path):
    ending = """
        import sys
        leak()
        print(sorted(set(sys.modules) - {"sitecustomize", *sys.builtin_module_names}))
    """
    assert is_unchanged(tmp_path, LEAK + ending).errors


def test_the_programs_modules_may_have_the_standard_librarys_names(tmp_path):
    names = ["queue", "token", "json", "select", "random", "threading", "typing", "dataclasses", "argparse", "zlib"]
    (tmp_path / "lib").mkdir()
    for name in names:
        (tmp_path / "lib" / f"{name}.py").write_text("print('imported', __name__)")
    path = os.pathsep.join(filter(None, [str(tmp_path / "lib"), os.environ.get("PYTHONPATH")]))
    source = f"{LEAK}\n        leak(10)\n        import {', '.join(names)}\n        leak(15)\n"
    assert is_unchanged(tmp_path, source, env={"PYTHONPATH": path}).errors


def test_the_standard_library_is_whole_although_letgo_has_loaded_it_first(tmp_path):
    ending = """
        leak()
        import array, collections.abc, copyreg, ctypes, decimal, json, numbers, pickle, re, threading

        copyreg.pickle(type(sys := __import__("sys")), lambda module: (str, ("a module",)))
        print(pickle.loads(pickle.dumps(sys)), isinstance(decimal.Decimal(1), numbers.Number))
        print(isinstance(array.array("b"), collections.abc.MutableSequence), ctypes.POINTER(None) is ctypes.c_void_p)
        errors = (lambda: re.sub("a", r"\\9", "a"), re.error), (lambda: json.loads('"'), json.JSONDecodeError)
        for wrong, kind in errors:
            try:
                wrong()
            except kind:
                print("caught")
        threading.Thread(target=lambda: print(threading.main_thread().join())).start()
    """
    is_unchanged(tmp_path, LEAK + ending)


PATCHED = [
    *(f"time.{name}" for name in ("monotonic", "perf_counter", "time", "thread_time")),
    "builtins.open",
]
PATCHED_UNDER_RUN = [
    *(f"os.{name}" for name in ("getpid", "stat", "replace", "listdir", "makedirs", "write", "path.join")),
    *("json.dumps", "gc.collect", "gc.isenabled", "io.open", "builtins.print", "_thread.get_ident"),
]


def patching(names, body):
    return f"""{LEAK}
        import contextlib
        from unittest import mock

        letgo.step
        with contextlib.ExitStack() as stack:
            patches = [mock.patch(name, side_effect=RuntimeError(name)) for name in {names}]
            mocks = list(map(stack.enter_context, patches))
            {body}
        print([one for one in mocks if one.called])
    """


def test_the_programs_mocks_do_not_hear_from_letgo(tmp_path):
    source = patching(PATCHED + PATCHED_UNDER_RUN, "leak()")
    (error,) = is_unchanged(tmp_path, source, options=["--guard"]).errors
    assert Job(tmp_path, source).blames_the_line(error)


@pytest.mark.parametrize(
    "body",
    [
        "letgo.guard('2MiB'), leak()",
        "letgo.setup_worker(), leak()",
        "assert letgo.check(lambda: leak(1), calls=19).verdict == 'fail'",
        "with letgo.scope(): leak(1)",
    ],
)
@pytest.mark.slow
def test_the_functions_survive_a_mocked_clock_and_open_without_run(tmp_path, body):
    done = run_python(Job(tmp_path, patching(PATCHED, body)).name, cwd=tmp_path)
    assert done.stdout == "[]\n" and "fault" not in done.stderr, done.stderr


def test_the_programs_copy_of_letgo_starts_no_second_watcher(tmp_path):
    outcome = is_unchanged(tmp_path, f"{LEAK}\n        letgo.setup_worker(), letgo.guard(), leak()\n")
    watchers = {letgo.load(path).job_state.key for path in tmp_path.glob("captures/**/*-step.letgo")}
    assert len(outcome.errors) == len(watchers) == 1


FAKED = f"""{LEAK}
        import freezegun, os, time
        from pyfakefs.fake_filesystem_unittest import Patcher

        letgo.check
        disk = Patcher()  # it imports pandas, if there is one, which crashes on a frozen clock
        with freezegun.freeze_time("2020-01-01", auto_tick_seconds=1000), disk:
            began = time.time()
            BODY
            print(time.time() - began, os.listdir("/"))
"""


@pytest.mark.slow
def test_a_job_is_watched_on_a_frozen_clock_and_a_fake_disk(tmp_path):
    needs("freezegun"), needs("pyfakefs")
    source = FAKED.replace("BODY", "leak()")
    (error,) = is_unchanged(tmp_path, source, options=["--guard"]).errors
    assert Job(tmp_path, source).blames_the_line(error)


def test_the_functions_read_the_real_clock_and_disk(tmp_path):
    needs("freezegun"), needs("pyfakefs")
    (tmp_path / "pyproject.toml").write_text('[tool.letgo]\nsuppress = ["*.py"]')
    body = """with letgo.guard("2MiB"), letgo.scope(strict=True) as block: leak(3)
            for report in block.report, letgo.check(lambda: leak(1), calls=19):
                print(report.verdict, "kept" in report.findings[0].culprits[0].source)"""
    done = run_python(Job(tmp_path, FAKED.replace("BODY", body)).name, cwd=tmp_path)
    assert done.stdout.splitlines() == ["pass True", "pass True", "1000.0 ['tmp']"], done.stderr


@pytest.mark.parametrize("on_path", [False, True])
def test_a_checked_function_imports_its_own_modules(tmp_path, on_path):
    for name in "token", "json", "random":
        (tmp_path / f"{name}.py").write_text("OWN = True")
    (tmp_path / "own.py").write_text("import json, random, token\ndef call(): json.OWN, random.OWN, token.OWN")
    words = "check", tmp_path / "own.py:call", "--calls", "3", "--output", tmp_path / "report.html"
    done = run_letgo(*words, env={"PYTHONPATH": str(tmp_path)} if on_path else {})
    assert done.returncode in (0, 3) and (tmp_path / "report.html").exists(), done.stderr


def test_a_call_that_is_queued_during_another_does_not_hang_a_traced_program():
    source = """if True:
        import sys
        from letgo._capture._interrupts import call_soon
        done = []
        def first():
            call_soon(lambda: done.append(2))
            (lambda: done.append(1))()
        sys.settrace(lambda *event: None)
        call_soon(first)
        while len(done) < 2:
            pass
        print(sorted(done))
    """
    assert subprocess.check_output([sys.executable, "-c", source], timeout=20) == b"[1, 2]\n"


def test_a_calls_variables_are_freed_as_it_returns(tmp_path):
    """letgo looks at the stacks while it waits for the first step, and must keep none of their frames."""
    source = """
        import gc, io, time, weakref
        import torch

        class SlowDisk(io.BytesIO):
            def write(self, data):
                time.sleep(0.002)
                return super().write(data)

        def save():
            weights = torch.ones(8)
            torch.save(weights, SlowDisk())
            return weakref.ref(weights)

        gc.disable()
        print(sum(save()() is not None for _ in range(50)))
    """
    assert is_unchanged(tmp_path, source).stdout == "0\n"


def test_an_interrupt_during_a_collection_is_not_lost(tmp_path):
    source = """
        import gc, signal, time
        import letgo

        letgo.step()
        heap, lost = [[] for _ in range(300_000)], 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(5):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                gc.collect()
                time.sleep(0.2)
                lost += 1
            except KeyboardInterrupt:
                pass
        print(lost)
    """
    assert is_unchanged(tmp_path, source).stdout == "0\n"


BEATING = """
        import atexit, os, signal, threading, time
        heap, is_over = [[] for _ in range(1_000_000)], threading.Event()

        def beat():
            is_over.wait()
            time.sleep(0.1)
            print("too late", flush=True)

        threading.Thread(target=beat, daemon=True).start()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status"),
    [("atexit.register(is_over.set)", 0), ("is_over.set(), os.kill(os.getpid(), signal.SIGTERM), time.sleep(9)", -15)],
)
def test_threads_do_not_run_on_during_the_last_capture(tmp_path, ending, status):
    done = Job(tmp_path, BEATING + "        " + ending).run()
    assert (done.status, done.stdout) == (status, "")
