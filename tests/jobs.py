"""Writes a program, and runs it under letgo."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from support import run_letgo

ENV = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
LETGO = [sys.executable, "-m", "letgo"]


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    report: dict

    @property
    def errors(self):
        return [finding for finding in self.report["findings"] if finding["severity"] == "error"]

    @property
    def limits(self):
        return {limit["code"] for limit in self.report["limits"]}

    @property
    def oom(self):
        (finding,) = [finding for finding in self.report["findings"] if finding["kind"] == "oom"]
        return finding


class Job:
    def __init__(self, folder, source, name="job.py"):
        self.folder, self.name, self.source = Path(folder), name, textwrap.dedent(source)
        self.captures = self.folder / "captures"
        self.options = ["--folder", self.captures, "--format", "json", "--output", self.folder / "report.json"]
        (self.folder / name).write_text(self.source)

    @property
    def culprit(self):
        return next(at for at, line in enumerate(self.source.splitlines(), 1) if line.endswith("# <- culprit"))

    def blames_the_line(self, finding):
        first = finding["culprits"][0]
        return (Path(first["file"]).name, first["line"]) == (self.name, self.culprit)

    def run(self, *arguments, options=(), **keywords):
        return self.letgo("run", *options, self.name, *arguments, **keywords)

    def letgo(self, command, *words, env=None, **keywords):
        done = run_letgo(command, *self.options, *words, cwd=self.folder, env=ENV | (env or {}), **keywords)
        return self._outcome(done.returncode, done.stdout, done.stderr)

    def start(self, *options, arguments=(), **keywords):
        """Returns once the program has printed a line."""
        command = [*LETGO, "run", *map(str, [*self.options, *options]), self.name, *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, cwd=self.folder, env=os.environ | ENV, text=True, **pipes, **keywords)
        self.first_line = process.stdout.readline().strip()
        return process

    def finish(self, process, text=None):
        if text is None:
            process.wait(120)  # closing its stdin would let it go on
        stdout, stderr = process.communicate(text, timeout=120)
        return self._outcome(process.returncode, stdout, stderr)

    def offline(self):
        done = run_letgo("report", "--format", "json", self.captures, cwd=self.folder)
        return Outcome(done.returncode, done.stdout, done.stderr, json.loads(done.stdout))

    def files(self, reason=""):
        return sorted(self.captures.glob(f"*{reason}.letgo"))

    def _outcome(self, status, stdout, stderr):
        path = self.folder / "report.json"
        assert "a fault in letgo" not in stderr and "letgo: cannot attach" not in stderr, stderr
        return Outcome(status, stdout, stderr, json.loads(path.read_text()) if path.exists() else {})


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
