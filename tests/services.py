"""Starts a program without letgo, and attaches to it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from jobs import ENV, LETGO, Outcome
from support import run_letgo

HAS_REMOTE_EXEC = hasattr(sys, "remote_exec")
can_attach = pytest.mark.skipif(
    sys.platform != "linux" or not (HAS_REMOTE_EXEC or shutil.which("gdb") or shutil.which("lldb")),
    reason="needs Linux, and gdb or lldb before Python 3.14",
)
# Where Yama lets only ancestors trace, a process may allow others itself.
ALLOW_TRACING = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)"


class Service:
    """The program prints a line once it is ready. It is killed if it outlives the `with` block."""

    def __init__(self, folder, source, *arguments, command=(sys.executable, "service.py"), env=None, **options):
        self.folder, self.source = Path(folder), ALLOW_TRACING + "\n" + textwrap.dedent(source)
        (self.folder / "service.py").write_text(self.source)
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir(exist_ok=True)
        env = os.environ | ENV | {"TMPDIR": str(self.temporary), "PYTHONUNBUFFERED": "1"} | (env or {})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([*command, *arguments], cwd=folder, env=env, text=True, **pipes, **options)
        self.pid = self.process.pid
        self.first_line = self.process.stdout.readline().strip()
        assert self.first_line, self.process.stderr.read()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        with self.process:
            pass

    def ask(self, line=""):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def attach(self, *options, pid=None, env=None):
        done = run_letgo("attach", pid or self.pid, "--format", "json", *options, env=ENV | (env or {}))
        return Outcome(done.returncode, done.stdout, done.stderr, json.loads(done.stdout or "{}"))

    def start_attach(self, *options):
        command = [*LETGO, "attach", str(self.pid), "--format", "json", *map(str, options)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def captures(self):
        return list(self.temporary.glob("letgo-attach-*/*.letgo"))

    def threads(self):
        return len(os.listdir(f"/proc/{self.pid}/task"))

    def finish(self):
        """Closes its stdin. Returns its status, the rest of its stdout, and its stderr."""
        stdout, stderr = self.process.communicate("", timeout=120)
        return self.process.returncode, stdout.strip(), stderr

    def blames_the_line(self, finding):
        first = finding["culprits"][0]
        source = self.source.splitlines()[first["line"] - 1]
        return Path(first["file"]).name == "service.py" and source.endswith("# <- culprit")
