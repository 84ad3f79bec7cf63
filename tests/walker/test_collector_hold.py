"""The hold on the collector, and letgo's threads. These need no library, so they run on each Python."""

import gc
import os
import sys
import threading
import time

import pytest

import letgo
from letgo._capture import process
from letgo._session.worker import Worker


class Knot:
    def __init__(self, finalized, size=0):
        self.me, self.finalized, self.data = self, finalized, bytes(size)

    def __del__(self):
        self.finalized.append(threading.get_ident())


def allocate():
    """Enough to start several automatic collections."""
    return [[] for _ in range(30_000)]


def on_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


@pytest.fixture(autouse=True)
def collector_on(collector_off):
    gc.enable()
    yield
    gc.unfreeze()


@pytest.fixture
def worker():
    with Worker(lambda: 60.0) as worker:
        yield worker


@pytest.mark.parametrize("block", [process.collector_off, letgo.scope])
def test_a_hold_leaves_the_settings_to_the_program(block):
    before, finalized = (gc.isenabled(), gc.get_threshold()), []
    with block():
        assert (gc.isenabled(), gc.get_threshold()) == before
        Knot(finalized)
        allocate()
        assert not finalized
        on_thread(gc.disable)
    assert not gc.isenabled()
    gc.enable()
    allocate(), allocate()
    assert finalized


@pytest.mark.parametrize("reset", [gc.collect, lambda: gc.collect(0), gc.freeze, gc.enable])
def test_no_finalizer_runs_on_letgos_thread_whatever_another_thread_does(worker, reset):
    finalized = []

    def job():
        on_thread(reset)
        on_thread(lambda: Knot(finalized))
        allocate(), allocate()

    worker.run(job, 60)
    assert not finalized
    gc.collect()
    assert finalized == [threading.get_ident()]


def test_an_explicit_collection_works_during_a_hold():
    finalized = []
    with process.collector_off():
        Knot(finalized)
        gc.collect()
        assert finalized


def test_the_program_collects_while_letgos_thread_waits(worker):
    finalized = []
    worker.run(allocate, 60)
    Knot(finalized)
    for _ in range(1000):
        if not finalized:
            allocate()
    assert finalized == [threading.get_ident()]


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_is_free_of_other_threads_holds(worker):
    entered, leave, finalized = threading.Event(), threading.Event(), []
    worker.run(lambda: entered.set() or leave.wait(), 0)
    entered.wait()
    if not (child := os.fork()):
        Knot(finalized)
        allocate()
        os._exit(0 if finalized else 1)
    leave.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.version_info < (3, 12), reason="no trace function covers all threads")
def test_the_programs_profiler_does_not_run_on_letgos_thread(worker):
    threads = set()
    worker.run(allocate, 60)
    threading.setprofile_all_threads(lambda *event: threads.add(threading.get_ident()))
    try:
        worker.run(allocate, 60)
    finally:
        threading.setprofile_all_threads(None)
    assert threads == {threading.get_ident()}


@pytest.mark.skipif(sys.platform != "linux", reason="the guard reads glibc's totals")
def test_while_the_main_thread_is_blocked_the_guard_collects_on_the_thread_that_works():
    finalized, threads = [], []

    def serve():
        time.sleep(0.5)
        threads.append(threading.get_ident())
        for _ in range(2000):
            if not finalized:
                Knot(finalized, 1 << 20)
                time.sleep(0.01)

    gc.disable()
    with letgo.guard(budget="8MiB"):
        on_thread(serve)
    assert finalized[:1] == threads
