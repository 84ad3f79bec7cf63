"""To the program, and to whoever started it, `letgo run` is `python`."""

import os
import signal
import sys

import pytest
from jobs import ENV, Job, wait_for
from support import run_letgo, run_python

SELF_PORTRAIT = """
import gc, os, signal, sys, threading, traceback, token
print(sys.argv, sys.path, __name__, __file__, __spec__ and __spec__.name, __package__, sorted(globals()))
print(sys.stdin.read(), len(traceback.extract_stack()), sys.gettrace(), sys.flags, sys.excepthook, token.__file__)
print(threading.enumerate()[1:], gc.isenabled(), gc.get_threshold(), sorted(os.listdir("/dev/fd")))
print([signal.getsignal(number) for number in range(1, 32)][:1], signal.getsignal(15), signal.getsignal(10))
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), os.environ.get("FROM_SITE"))
def fail():
    raise KeyError("mine")
fail()
"""


@pytest.mark.parametrize("how", [["job.py"], ["-m", "job"]])
def test_the_program_sees_what_python_would_show_it(tmp_path, how):
    job = Job(tmp_path, SELF_PORTRAIT)
    (tmp_path / "token.py").write_text(open(sys.modules["token"].__file__).read())  # noqa: SIM115
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import os\nos.environ['FROM_SITE'] = 'yes'")
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))}
    words = [*how, "--check", "-m", "--", "a b", "--help"]
    plain = run_python(*words, input="text", cwd=tmp_path, env=ENV | env)
    watched = job.letgo("run", *words, input="text", env=env)
    assert "yes" in plain.stdout and "KeyError" in plain.stderr
    assert (watched.status, watched.stdout) == (plain.returncode, plain.stdout)
    assert watched.stderr.rpartition("letgo: inconclusive")[0] == plain.stderr


@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(7)", 7), ("os._exit(3)", 3), ("os.abort()", -6), ("raise KeyboardInterrupt", -2)],
)
def test_the_status_is_the_programs(tmp_path, ending, status):
    source = f"import os, resource, sys\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n{ending}"
    assert Job(tmp_path, source).run(options=["--check"]).status == status


CHILDREN = """
import multiprocessing, os, sys, time, letgo, numpy
def work(leaks):
    kept = []
    for _ in range(25):
        if leaks:
            kept.append(numpy.empty(1 << 20, "u1"))  # <- culprit
        letgo.step()
if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(1) as pool:
        print(pool.map(abs, [-1, -2]))
    children = [context.Process(target=work, args=(leaks,)) for leaks in (False, True)]
    for child in children:
        child.start()
        child.join()
    print([child.exitcode for child in children])
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_work_and_are_watched(tmp_path, method):
    job = Job(tmp_path, CHILDREN)
    done = job.run(method)
    assert (done.status, done.stdout) == (0, "[1, 2]\n[0, 0]\n")
    (finding,) = done.errors
    assert job.blames_the_line(finding) and len(finding["ranks"]) == 1 and len(done.report["processes"]) == 2


WAITING = """
import os, sys, letgo, numpy
def main():
    kept = []
    for _ in range(25):
        kept.append(numpy.empty(1 << 20, "u1"))  # <- culprit
        letgo.step()
    print(os.getpid(), flush=True)
    sys.stdin.readline()
    print("went on")
main()
"""


def test_sigterm_takes_a_capture_and_still_kills(tmp_path):
    job = Job(tmp_path, WAITING)
    process = job.start()
    process.terminate()
    done = job.finish(process)
    assert (done.status, done.stdout) == (-signal.SIGTERM, "")
    assert job.files("sigterm") and job.blames_the_line(done.errors[0])


def test_nothing_runs_after_the_programs_own_sigterm(tmp_path):
    job = Job(tmp_path, "import os\nos.kill(os.getpid(), 15)\nprint('undead', flush=True)")
    done = job.run()
    assert (done.status, done.stdout) == (-signal.SIGTERM, "") and job.files("sigterm")


@pytest.mark.slow
def test_sigterm_ends_a_program_that_hangs_with_the_gil(tmp_path):
    source = """
    import ctypes
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    libc.write(1, b"hanging\\n", 8), libc.pthread_mutex_lock(mutex)
    """
    job = Job(tmp_path, source)
    process = job.start()
    process.terminate()
    assert job.finish(process).status == -signal.SIGTERM


def test_a_touch_asks_for_a_capture_that_lists_the_holders(tmp_path):
    job = Job(tmp_path, WAITING.replace("range(25)", "range(1)"))
    process = job.start()
    (job.captures / "capture-now").touch()
    wait_for(lambda: job.files("request"))
    done = job.finish(process, "\n")
    assert (done.status, done.stdout) == (0, "went on\n")
    assert "kept by `kept` in main()" in done.report["findings"][0]["summary"]


@pytest.mark.parametrize("victim", ["letgo", "program"])
def test_captures_survive_sigkill(tmp_path, victim):
    job = Job(tmp_path, WAITING)
    process = job.start()
    os.kill(process.pid if victim == "letgo" else int(job.first_line), signal.SIGKILL)
    done = job.finish(process)
    assert (done.status, done.stdout) == (-signal.SIGKILL, "")
    assert job.blames_the_line(job.offline().errors[0])
    assert victim == "letgo" or "killed" in done.limits


def test_an_exception_from_the_programs_alarm_is_not_swallowed_by_a_capture(tmp_path):
    source = """
    import signal, letgo
    heap = [[] for _ in range(500_000)]
    def ring(number, frame):
        raise TimeoutError
    signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.005)
        letgo.step()
        signal.pause()
    except TimeoutError:
        print("rang")
    """
    assert Job(tmp_path, source).run(timeout=60).stdout == "rang\n"


def test_the_job_waits_no_longer_than_the_pause_allows(tmp_path):
    source = """
    import glob, letgo
    letgo.step()
    print(len(glob.glob("captures/*-step.letgo")))
    """
    job = Job(
        tmp_path, source.replace("letgo.step()", "heap = [bytearray(1 << 16) for _ in range(2000)]; letgo.step()")
    )
    assert job.run().stdout == "1\n"
    for path in job.files():
        path.unlink()
    assert job.run(options=["--max-pause", "0"]).stdout == "0\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run"], "name a script"),
        (["run", "-m"], "name a script"),
        (["run", "-I", "job.py"], "cannot watch Python with -I"),
        (["run", "--output", "job.py", "job.py"], "--output would overwrite"),
        (["run", "absent.py"], "no such file: absent.py"),
        (["run", "torchrun", "x.py"], "use `letgo exec"),
        (["run", "--step", "nocolon", "job.py"], "--step takes MODULE:FUNCTION"),
        (["run", "--budget", "lots", "job.py"], "is not a size"),
        (["run", "--every", "0", "job.py"], "1 or more"),
        (["run", "--signal", "KILL", "job.py"], "--signal takes"),
        (["run", "--max-pause", "nan", "job.py"], "--max-pause takes"),
        (["run", "--folder", "job.py", "job.py"], "it is a file"),
        (["exec"], "name a program"),
        (["exec", "--", "./absent"], "no such program"),
    ],
)
def test_wrong_usage_is_refused_before_the_program_starts(tmp_path, monkeypatch, capsys, words, cause):
    from letgo._cli.main import main

    (tmp_path / "job.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    if words[1:2] == ["--"]:  # it gets as far as changing signal masks
        done = run_letgo(*words)
        status, message = done.returncode, done.stderr
    else:
        status, message = main(words), capsys.readouterr().err
    assert status == 2 and cause in message and os.listdir(tmp_path) == ["job.py"]


def test_a_command_with_nothing_to_watch_says_so(tmp_path):
    job = Job(tmp_path, "")
    done = job.letgo("exec", "--", "sh", "-c", "echo $0 $1; exit 5", "--format", "x")
    assert (done.status, done.stdout, done.report["verdict"]) == (5, "--format x\n", "inconclusive")
    assert done.report == job.offline().report and "nothing_watched" in done.limits


def test_step_costs_no_imports_outside_run():
    code = "import sys, letgo; before = set(sys.modules); letgo.step(); print(sorted(set(sys.modules) - before))"
    assert run_python("-c", code).stdout == "['letgo._session', 'letgo._session.marks']\n"


@pytest.mark.parametrize("words", [["-u", "-X", "dev", "-Wignore", "-OB", "job.py"], ["-O", "-m", "job"], ["-Oc"]])
def test_pythons_own_options_are_passed_on(tmp_path, words):
    job = Job(tmp_path, "import sys; print(sys.argv, sys.flags, sys.warnoptions, sys.stdout.write_through)")
    words = [*words, *[job.source] * (words == ["-Oc"]), "-u", "--check"]
    plain, watched = run_python(*words, cwd=tmp_path), job.letgo("run", *words)
    assert "optimize=1" in plain.stdout and (watched.stdout, watched.report["verdict"]) == (plain.stdout, "pass")
