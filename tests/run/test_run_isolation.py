"""The program and letgo share a process, and nothing else: no thread, module or patch of one reaches the other."""

import os
import subprocess
import sys

from jobs import ENV, Job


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
