"""Private pools and native frames, in stored snapshots and in those of the torch that is installed."""

from pathlib import Path

import pytest
from support import MIB, run_python

from letgo._formats import snapshot
from letgo._pipeline.snapshots import analyze_snapshots

DATA = Path(__file__).parent / "data"


@pytest.fixture(params=["stored", pytest.param("fresh", marks=pytest.mark.gpu)])
def report_on(request, tmp_path):
    def report(name, program, scenario, **env):
        path = DATA / f"{name}.pickle.gz"
        if request.param == "fresh":
            path = tmp_path / "snapshot.pickle"
            done = run_python(DATA / "programs" / program, scenario, path, env=env)
            assert done.returncode == 0, done.stderr
        return analyze_snapshots([snapshot.load(path)])

    return report


def leaks(report):
    errors = [finding for finding in report.findings if finding.severity == "error"]
    return [(Path(f.culprits[0].file).name, f.culprits[0].line, f.bytes_per_call) for f in errors]


@pytest.mark.parametrize(
    "scenario",
    ["mempool", "mempool-leak", "mempool-side-leak", "graphs", "graphs-late", "graphs-mempool-side-leak", "compiled"],
)
def test_only_a_graphs_pool_is_excused(report_on, scenario):
    report = report_on(f"pools-{scenario}", "pools.py", scenario)
    assert leaks(report) == [("pools.py", 13, 4 * MIB)] * ("leak" in scenario)
    has_graphs = scenario.startswith(("graphs", "compiled"))
    assert any(finding.kind == "graph_pool" for finding in report.findings) == has_graphs


@pytest.mark.parametrize("mode", ["fast", "dladdr"])
def test_native_frames_are_no_culprits(report_on, mode):
    report = report_on(f"cppstacks-{mode}", "train.py", "cppstacks", TORCH_SYMBOLIZE_MODE=mode)
    assert leaks(report) == [("train.py", 12, 4 * MIB)]
    assert {Path(culprit.file).name for culprit in report.findings[0].culprits} == {"train.py"}
