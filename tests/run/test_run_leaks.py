"""What `run` finds, and what it must not."""

import json
import re

import pytest
from jobs import Job
from support import MIB, run_letgo

PRELUDE = "import gc, random, sys, time\nimport numpy as np\nimport letgo\n"


def job_of(tmp_path, source):
    return Job(tmp_path, PRELUDE + source)


LOCAL_LEAK = """
def main():
    history = []
    for step in range(int(sys.argv[1])):
        if step >= int(sys.argv[2]):
            history.append(np.empty(1 << 20, np.uint8))  # <- culprit
        letgo.step()
    print("the end", file=sys.stderr)
main()
"""


def test_a_local_of_main_is_found_and_warned_of_while_the_job_runs(tmp_path):
    job = job_of(tmp_path, LOCAL_LEAK)
    done = job.run(80, 0)
    (finding,) = done.errors
    assert (done.status, finding["kind"], finding["bytes_per_call"]) == (0, "growth", MIB)
    assert job.blames_the_line(finding) and finding["culprits"][0]["evidence"] == "observed"
    warning = re.search(r"grows 1.0 MiB a step, out of memory in about [\d,]+ steps.*\n +job.py:(\d+)", done.stderr)
    assert int(warning[1]) == job.culprit and warning.start() < done.stderr.index("the end")
    assert job.offline().report == done.report
    assert len(job.files("step")) == 4

    import letgo

    again = letgo.analyze(*(letgo.load(path) for path in job.files()))
    assert again.to_dict() == done.report


@pytest.mark.slow
def test_a_leak_that_starts_late_fails_the_check(tmp_path):
    job = job_of(tmp_path, LOCAL_LEAK.replace("letgo.step()", "letgo.step(), time.sleep(0.003 * (step > 2900))"))
    done = job.run(3100, 3000, options=["--check"])
    assert done.status == 1 and job.blames_the_line(done.errors[0])


@pytest.mark.slow
def test_too_few_steps_are_inconclusive_only_if_memory_rises(tmp_path):
    job = job_of(tmp_path, LOCAL_LEAK)
    assert job.run(9, 0).report["verdict"] == "inconclusive"
    assert job.run(9, 9).report["verdict"] == "pass"
    both = job.offline()  # two runs are not two ranks
    assert (both.report["verdict"], len(both.report["processes"]), both.limits) == ("pass", 1, {"earlier_runs"})


@pytest.mark.slow
def test_a_leak_that_comes_once_in_many_steps(tmp_path):
    source = """
kept = []
for step in range(1, 420):
    if step % 50 == 0:
        kept.append(np.empty(80 << 20, np.uint8))  # <- culprit
    letgo.step()
    time.sleep(0.002)
"""
    job = job_of(tmp_path, source)
    (finding,) = job.run().errors
    assert job.blames_the_line(finding)


@pytest.mark.parametrize("collection", ["gc.disable()", "gc.set_threshold(200)"])
def test_cycles_get_their_line_and_rate(tmp_path, collection):
    source = f"""
class Node:
    def __init__(self):
        self.data = np.empty(1 << 20, np.uint8)
        self.me = self  # <- culprit
{collection}
for step in range(300):
    Node()
    letgo.step()
    time.sleep(0.001)
"""
    job = job_of(tmp_path, source)
    (finding,) = job.run().errors
    assert (finding["kind"], finding["freed_by_gc"]) == ("cycle", True) and job.blames_the_line(finding)
    assert finding["bytes_per_call"] == pytest.approx(MIB, rel=0.1)


def test_native_host_memory_is_found_once_it_is_large(tmp_path):
    source = """
import ctypes
malloc = ctypes.CDLL(None).malloc
for step in range(130):
    malloc(2 << 20)  # <- culprit
    letgo.step()
    time.sleep(0.001)
"""
    job = job_of(tmp_path, source)
    (finding,) = job.run().errors
    assert finding["kind"] == "unknown_holder" and job.blames_the_line(finding)


HEALTHY = {
    "emptied each epoch": "kept.append(block()); step % 70 or kept.clear()",
    "bounded by hand": "kept.append(block()); del kept[:-40]",
    "a window with a period": "kept.append(block()); step % 8 or kept.clear()",
    "batches of random size": "kept[:] = [block(random.randrange(1 << 22))]",
    "a record of losses": "kept.append(np.zeros(1))",
    "one cycle at the start": "step == 1 and (lambda loop: loop.append(loop))([block(8 << 20)])",
    "a cache that is built once": "step == 90 and kept.append(block(100 << 20))",
}


@pytest.mark.parametrize("body", HEALTHY.values(), ids=HEALTHY)
def test_healthy_jobs_pass_in_silence(tmp_path, body):
    source = f"""
random.seed(4)
def block(size=1 << 20):
    return np.empty(size, np.uint8)
def main():
    kept = []
    for step in range(1, 60 if "-40" in {body!r} else 270):
        {body}
        letgo.step()
        time.sleep(0.001)
main()
"""
    done = job_of(tmp_path, source).run(options=["--check"])
    assert (done.status, done.report["verdict"]) == (0, "pass"), done.report
    assert "grows" not in done.stderr or "has stopped growing" in done.stderr


def test_cycles_that_are_made_once_pass_with_the_collector_on(tmp_path):
    source = """
gc.set_threshold(10**9)
class Layer:
    def __init__(self):
        self.weight, self.me = np.empty(4 << 20, np.uint8), self
def pin():
    frame = sys._getframe()  # and with it each caller's locals, once that returns
def phase(depth):
    block = np.empty(4 << 20, np.uint8)
    phase(depth - 1) if depth else pin()
    for _ in range(6):
        letgo.step()
[Layer() for _ in range(12)]
phase(3)
"""
    done = job_of(tmp_path, source).run()
    assert done.report["verdict"] == "pass" and done.stderr.count("letgo:") == 1
    assert [finding["kind"] for finding in done.report["findings"]] == ["cycle"]


def test_without_steps_the_clock_finds_a_leak(tmp_path):
    source = """
import glob, re
def main():
    kept = []
    while not any(int(name.split("-")[-2]) > 5 for name in glob.glob("captures/*-time.letgo")):
        kept.append(np.empty(1 << 20, np.uint8))  # <- culprit
        time.sleep(0.02)
main()
"""
    job = job_of(tmp_path, source)
    done = job.run()
    assert job.blames_the_line(done.errors[0]) and "no_steps" in done.limits
    assert len(done.errors[0]["culprits"]) == 1  # none from letgo's own thread


def test_loading_before_the_first_step_is_no_leak(tmp_path):
    source = """
import glob
data = []
while len(glob.glob("captures/*-time.letgo")) < 4:
    data.append(np.empty(1 << 20, np.uint8))
    time.sleep(0.02)
for _ in range(25):
    letgo.step()
"""
    done = job_of(tmp_path, source).run()
    assert done.report["verdict"] == "pass" and "grows" not in done.stderr and "lost" not in done.stderr


SERVER = """
import asyncio, inspect, numpy
class Engine:
    seen = []
    async def generate(self, size):
        self.seen.append(numpy.empty(size, "u1"))  # <- culprit
        return size
async def serve():
    assert inspect.iscoroutinefunction(Engine.generate)
    for _ in range(30):
        assert await Engine().generate(size=1 << 20) == 1 << 20
if __name__ == "__main__":
    asyncio.run(serve())
"""


@pytest.mark.parametrize("imported", [False, True])
def test_a_named_function_marks_the_steps(tmp_path, imported):
    job = Job(tmp_path, SERVER, "server.py")
    (tmp_path / "start.py").write_text("import asyncio, server\nasyncio.run(server.serve())")
    done = job.letgo("run", "--step", "server:Engine.generate", "start.py" if imported else "server.py")
    (finding,) = done.errors
    assert done.status == 0 and finding["bytes_per_call"] == MIB and job.blames_the_line(finding)


STREAM = """
import asyncio, inspect
async def stream(log):
    try:
        log.append((yield 1))
        yield 2
    except KeyError:
        yield "caught"
        yield "more"
    finally:
        await asyncio.sleep(0.01)
        log.append("closed")
async def serve():
    log = []
    tokens = stream(log)
    seen = [await anext(tokens), await tokens.asend("sent"), await tokens.athrow(KeyError())]
    await tokens.aclose()
    print(inspect.isasyncgenfunction(stream), seen, list(log), [token async for token in stream(log)])
    await anext(abandoned)
abandoned = stream([])
asyncio.run(serve())
"""


def test_a_step_function_that_streams_is_still_an_async_generator(tmp_path):
    done = Job(tmp_path, STREAM).run(options=["--step", "job:stream"])
    assert done.stdout == "True [1, 2, 'caught'] ['sent', 'closed'] [1, 2]\n"
    assert "step_not_called" not in done.limits and "Error" not in done.stderr


def test_a_step_function_that_is_never_called_is_said(tmp_path):
    assert "step_not_called" in Job(tmp_path, "x = 1").run(options=["--step", "job:missing"]).limits


def test_suppressions_hold_for_the_warning_too(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.letgo]\nsuppress = ["job.py"]')
    done = job_of(tmp_path, LOCAL_LEAK).run(80, 0, options=["--check"])
    assert (done.status, done.report["verdict"]) == (0, "pass") and "grows" not in done.stderr


def test_the_default_report_is_text_on_stderr_and_names_its_folder(tmp_path):
    job = job_of(tmp_path, LOCAL_LEAK)
    done = run_letgo("run", job.name, 25, 0, cwd=tmp_path)
    assert done.stdout == "" and "LEAK  1.0 MiB per step on cpu, kept by `history` in main()" in done.stderr
    folder = done.stderr.split()[-1]
    assert json.loads(run_letgo("report", "--format", "json", folder, cwd=tmp_path).stdout)["verdict"] == "fail"


@pytest.mark.slow
def test_a_small_leak_at_every_tenth_step(tmp_path):
    source = """
kept = []
for step in range(120):
    if step % 10 == 0:
        kept.append(bytearray(1 << 20))  # <- culprit
    letgo.step()
    time.sleep(0.001)
"""
    job = job_of(tmp_path, source)
    (finding,) = job.run().errors
    assert job.blames_the_line(finding) and finding["bytes_per_call"] == pytest.approx(MIB / 10, rel=0.01)


def test_a_rise_that_the_end_of_the_job_cuts_short_is_no_pass(tmp_path):
    done = job_of(tmp_path, LOCAL_LEAK.replace("letgo.step()", "letgo.step(), time.sleep(0.001)")).run(62, 40)
    assert done.report["verdict"] == "inconclusive" and "too_few_steps" in done.limits


def test_steps_on_other_threads_wait_for_a_capture(tmp_path):
    source = """
import threading
kept = []
def serve():
    for _ in range(15):
        kept.append(bytearray(1 << 20))  # <- culprit
        letgo.step()
for _ in range(3):
    threading.Thread(target=serve).start()
"""
    job = job_of(tmp_path, source)
    (finding,) = job.run().errors
    assert job.blames_the_line(finding) and finding["bytes_per_call"] == pytest.approx(MIB, rel=0.25)


def test_tracing_keeps_nothing_of_the_programs_alive(tmp_path):
    source = """
import weakref
gc.disable()
def main():
    window, made = [], []
    for _ in range(45):
        window.append(np.empty(1 << 20, np.uint8))
        made.append(weakref.ref(window[-1]))
        window = window[-25:]
        letgo.step()
        time.sleep(0.001)
    print(sum(block() is not None for block in made))
main()
"""
    done = job_of(tmp_path, source).run()
    assert (done.stdout, done.report["verdict"]) == ("25\n", "pass")


def test_the_guards_own_code_is_not_blamed_for_a_cycle(tmp_path):
    source = """
    import gc, letgo
    gc.disable()
    class Node:
        def __init__(self):
            self.data = bytearray(4 << 20)
            self.me = self  # <- culprit
    for _ in range(40):
        node = Node()
        letgo.step()
    """
    job = Job(tmp_path, source)
    (finding,) = job.run(options=["--budget", "64MiB"]).errors
    assert job.blames_the_line(finding) and len(finding["culprits"]) == 1


GUARDED = """
class Node:
    def __init__(self):
        self.data, self.me = np.empty(4 << 20, np.uint8), self
gc.disable()
guard = letgo.guard(sys.argv[1]) if sys.argv[1:] else None
for _ in range(25):
    Node()
    letgo.step()
"""


@pytest.mark.parametrize(
    ("options", "arguments", "forecast"),
    [(["--guard"], [], False), ([], ["1GiB"], False), (["--budget", "900000GiB"], [], True)],
    ids=["option", "call", "budget-beyond-the-device"],
)
@pytest.mark.slow
def test_no_oom_is_forecast_that_the_guard_will_prevent(tmp_path, options, arguments, forecast):
    done = job_of(tmp_path, GUARDED).run(*arguments, options=options)
    assert "letgo: cpu grows 4.0 MiB a step" in done.stderr
    assert ("out of memory" in done.stderr) == forecast
    assert ("unless it is collected" in done.stderr) == forecast
