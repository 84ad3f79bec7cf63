"""Nodes and runs that share one --folder. Recorded ledgers stand for those that the driver would write."""

import sys

import pytest
from jobs import Job
from support import ROOT

from letgo._formats.ledger import read_ledger
from letgo._launch import injection

DATA = ROOT / "tests" / "ledger" / "data"
pytestmark = pytest.mark.skipif(bool(injection.injection_limits()), reason="needs the CUDA ledger")

# The other node's command runs while this one's does, and leaves a ledger that is still being written.
NODES = """
import os, shutil, subprocess, sys
node, source, shared = sys.argv[1:]
if node == "other":
    shutil.copy(source, os.path.join(os.environ["LETGO_LEDGER_FOLDER"], "1-1.ledger"))
else:
    words = ["exec", "--folder", shared, "--", sys.executable, __file__, "other", source, shared]
    subprocess.run([sys.executable, "-m", "letgo", *words], check=True, capture_output=True)
    for folder, _, names in os.walk(shared):
        if "1-1.ledger" in names:
            shutil.copy(source, os.path.join(folder, "1-1.ledger"))
"""


@pytest.mark.parametrize("command", [["run"], ["exec", "--", sys.executable]], ids=["run", "exec"])
@pytest.mark.slow
def test_another_nodes_ledger_is_neither_rewritten_nor_reported(tmp_path, command):
    job, live = Job(tmp_path, NODES), tmp_path / "live"
    live.write_bytes((DATA / "plan_workspace.ledger").read_bytes() + b" ")  # rewriting it would drop the space
    done = job.letgo(*command, job.name, "this", live, job.captures)
    (ledger,) = job.captures.rglob("*.ledger")
    assert done.status == 0 and ledger.read_bytes() == live.read_bytes()
    assert done.errors == []
    assert [finding["kind"] for finding in job.offline().errors] == ["late_free"]


def test_a_ledger_that_is_written_again_while_it_is_named_keeps_the_newer_text(tmp_path, monkeypatch):
    """A daemon outlives the command, and naming may take seconds."""
    path, newer = tmp_path / "1-1.ledger", DATA / "plan_workspace_fixed.ledger"
    path.write_bytes((DATA / "plan_workspace.ledger").read_bytes())
    with_symbols = injection.with_symbols

    def interrupted(ledger, lines):
        (tmp_path / "draft").write_bytes(newer.read_bytes())
        (tmp_path / "draft").replace(path)
        return with_symbols(ledger, lines)

    monkeypatch.setattr(injection, "with_symbols", interrupted)
    injection.name_ledgers(tmp_path)
    assert read_ledger(path) == read_ledger(newer)
