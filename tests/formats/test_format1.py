"""What commit 3320aff stored opens whole, and means the same. Never write the files in format1/ again."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from support import needs, run_letgo, run_python

import letgo
from letgo._formats.ledger import read_ledger, write_ledger

STORED = Path(__file__).with_name("format1")
REPORTS = json.loads((STORED / "reports.json").read_text())
RECORDED_IN = "/tmp/project"
CAPTURE_FOLDERS = ("check", "scope", "capture", "leak", "oom", "native")
FACTS = ("fingerprint", "kind", "severity", "device", "cause", "bytes_held", "bytes_per_call", "freed_by_gc", "ranks")


def lost(then, now, where=""):
    """The places in stored JSON whose names or values are gone. Fields may be added."""
    if isinstance(then, dict) and isinstance(now, dict):
        missing = [f"{where}.{name}" for name in then if name not in now]
        return missing + [at for name in then if name in now for at in lost(then[name], now[name], f"{where}.{name}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [at for old, new in zip(then, now, strict=True) for at in lost(old, new, f"{where}[]")]
    return [] if then == now else [where]


def beside_source(folder, project):
    """The folder and the expected reports. Lines that were not stored are inferred, so the source must be found."""
    if folder not in ("check", "scope", "capture"):
        return STORED / folder, REPORTS

    def moved(text):
        return text.replace(RECORDED_IN, str(project))

    (project / folder).mkdir()
    for path in (STORED / folder).glob("*.letgo"):
        header, _, body = path.read_bytes().partition(b"\n")
        text = moved(gzip.decompress(body).decode())
        (project / folder / path.name).write_bytes(header + b"\n" + gzip.compress(text.encode()))
    return project / folder, json.loads(moved(json.dumps(REPORTS)))


def capture_json(path):
    return json.loads(gzip.decompress(path.read_bytes().partition(b"\n")[2]))


def facts(report):
    findings = [
        {name: finding[name] for name in FACTS}
        | {"lines": [(culprit["file"], culprit["line"]) for culprit in finding["culprits"]]}
        for finding in report["findings"]
    ]
    return report["verdict"], findings


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(STORED / "project", tmp_path / "project")


# The reader passes over names that it does not know, so only writing a file again shows what it read.
@pytest.mark.parametrize("folder", [*CAPTURE_FOLDERS, "ledger", "synthetic"])
def test_captures_open_whole(folder, tmp_path):
    paths = sorted((STORED / folder).glob("*.letgo"))
    assert paths
    for path in paths:
        letgo.save(letgo.load(path), tmp_path / path.name)
        assert lost(capture_json(path), capture_json(tmp_path / path.name)) == [], path.name


@pytest.mark.parametrize("folder", ["ledger", "synthetic"])
def test_ledgers_open_whole(folder, tmp_path):
    paths = sorted((STORED / folder).rglob("*.ledger"))
    assert paths
    for path in paths:
        write_ledger(read_ledger(path), tmp_path / path.name)
        assert lost(json.loads(path.read_text()), json.loads((tmp_path / path.name).read_text())) == [], path.name


@pytest.mark.parametrize("folder", [*CAPTURE_FOLDERS, "ledger"])
def test_report_gives_the_same_findings(folder, project, tmp_path):
    captures, reports = beside_source(folder, project)
    done = run_letgo("report", captures, "--format", "json", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert facts(json.loads(done.stdout)) == facts(reports[folder])


@pytest.mark.parametrize("folder", ["leak", "oom", "native"])
def test_a_job_gives_the_same_findings_without_its_stored_conclusion(folder, tmp_path):
    for path in (STORED / folder).glob("*.letgo"):
        text = json.dumps(capture_json(path) | {"conclusion": None}, separators=(",", ":"))
        (tmp_path / path.name).write_bytes(b"letgo capture 1\n" + gzip.compress(text.encode()))
    report = letgo.analyze(*map(letgo.load, tmp_path.iterdir()))
    verdict, expected = facts(REPORTS[folder])
    for finding in expected:
        if finding["kind"] == "oom":  # its total is the account's, and a line stands once
            finding["bytes_held"] = REPORTS[folder]["account"][finding["device"]]["allocated"]
            finding["lines"] = list(dict.fromkeys(finding["lines"]))
    assert facts(report.to_dict()) == (verdict, expected)


@pytest.mark.parametrize("folder", ["scope", "leak"], ids=["by fingerprint", "by file"])
def test_suppressions_still_apply(folder, project):
    captures, reports = beside_source(folder, project)
    done = run_letgo("report", captures, "--format", "json", cwd=project)
    assert done.returncode == 0
    assert facts(json.loads(done.stdout)) == facts(reports[f"{folder}, suppressed"])


def test_a_baseline_still_names_the_leaks_of_its_suite(project):
    needs("numpy")
    (project / "pyproject.toml").unlink()
    words = "-p", "letgo.pytest_plugin", "--letgo", "--letgo-baseline=today.txt", "--letgo-update-baseline"
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert run_python("-m", "pytest", "suite.py", *words, cwd=project, env=env).returncode == 0
    then, now = (
        [line.split()[0] for line in (project / name).read_text().splitlines() if not line.startswith("#")]
        for name in ("known-leaks.txt", "today.txt")
    )
    assert now == then and len(then) == 2
    done = run_python("-m", "pytest", "suite.py", *words[:3], "--letgo-baseline=known-leaks.txt", cwd=project, env=env)
    assert done.returncode == 0, done.stdout
