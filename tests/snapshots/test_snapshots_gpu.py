"""Snapshots that are recorded now, with the torch that is installed."""

from pathlib import Path

import pytest
from support import MIB, run_python

from letgo._formats import snapshot
from letgo._observe import snapshot as history

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).parent / "data/programs"


def report_on(tmp_path, program, scenario, **env):
    done = run_python(PROGRAMS / program, scenario, tmp_path / "snapshot.pickle", env=env)
    assert done.returncode == 0, done.stderr
    return history.analyze([snapshot.load(tmp_path / "snapshot.pickle")])


def leaks(report):
    errors = [finding for finding in report.findings if finding.severity == "error"]
    return [(Path(f.culprits[0].file).name, f.culprits[0].line, f.bytes_per_call) for f in errors]


@pytest.mark.parametrize(
    "scenario",
    ["mempool", "mempool-leak", "mempool-side-leak", "graphs", "graphs-late", "graphs-mempool-side-leak", "compiled"],
)
def test_only_a_graphs_pool_is_excused(tmp_path, scenario):
    report = report_on(tmp_path, "pools.py", scenario)
    assert leaks(report) == [("pools.py", 13, 4 * MIB)] * ("leak" in scenario)
    has_graphs = scenario.startswith(("graphs", "compiled"))
    assert any(finding.kind == "graph_pool" for finding in report.findings) == has_graphs


@pytest.mark.parametrize("mode", ["fast", "dladdr"])
def test_native_frames_are_no_culprits(tmp_path, mode):
    report = report_on(tmp_path, "train.py", "cppstacks", TORCH_SYMBOLIZE_MODE=mode)
    assert leaks(report) == [("train.py", 12, 4 * MIB)]
    assert {Path(culprit.file).name for culprit in report.findings[0].culprits} == {"train.py"}
