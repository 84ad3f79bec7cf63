"""Scores `letgo run` on the whole programs in jobs/: python benchmarks/jobs.py [NAME ...]

It needs Linux and the `jobs` extra. The rules are in docs/benchmarks.md.
"""

import argparse
import ast
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
read_case = runpy.run_path(str(HERE.parent / "tests" / "case_runner.py"))["read_case"]
WORKLOAD = "workload.py"
TOLERANCE = 0.1
RUN_SECONDS = 600

Json = dict[str, Any]


class Run(NamedTuple):
    status: int
    report: Json


def without_labels(source: str) -> str:
    """The program with its lines in place, and nothing that gives the answer away."""
    lines = source.replace("# <- culprit", "").splitlines()
    docstring, *statements = ast.parse(source).body
    for node in docstring, *(node for node in statements if ast.unparse(node).startswith("EXPECT =")):
        lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
    return "\n".join(lines) + "\n"


def run_copy(program: Path, folder: str, launcher: list[str], arguments: list[str]) -> subprocess.CompletedProcess[str]:
    Path(folder, WORKLOAD).write_text(without_labels(program.read_text()))
    Path(folder, "cap.py").write_text((HERE / "cap.py").read_text())
    command = [sys.executable, *launcher, WORKLOAD, *arguments]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=RUN_SECONDS)


def watch(program: Path, arguments: list[str], keep: Path | None) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        done = run_copy(program, folder, ["-m", "letgo", "run", "--output", str(report)], arguments)
        text = report.read_text() if report.exists() else '{"verdict": "no report", "findings": []}'
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        name = "".join([program.stem, *arguments])
        (keep / f"{name}.json").write_text(text)
        (keep / f"{name}.stderr").write_text(done.stderr)
    return Run(done.returncode, json.loads(text))


def faults_on_healthy(run: Run) -> Iterator[str]:
    if run.status:
        yield f"healthy, but status {run.status}"
    if run.report["verdict"] != "pass":
        yield "false alarm" if run.report["verdict"] == "fail" else f"healthy, but {run.report['verdict']}"


def faults_on_faulty(run: Run, expect: Json, lines: set[int]) -> Iterator[str]:
    if run.status != expect.get("status", 0):
        yield f"status {run.status}"
    if run.report["verdict"] != "fail":
        yield f"missed: {run.report['verdict']}"
        return
    errors = [finding for finding in run.report["findings"] if finding["severity"] == "error"]
    finding = next((error for error in errors if error["kind"] in expect["kind"].split("|")), None)
    if finding is None:
        yield f"kind {errors[0]['kind']}"
        return
    if "cause" in expect and finding["cause"] not in expect["cause"].split("|"):
        yield f"cause {finding['cause']}"
    if (rate := expect.get("bytes_per_call")) and abs((finding["bytes_per_call"] or 0) - rate) > TOLERANCE * rate:
        yield f"{finding['bytes_per_call']} bytes a step"
    culprits = finding["culprits"]
    marked = [Path(culprit["file"]).name == WORKLOAD and culprit["line"] in lines for culprit in culprits]
    if not culprits:
        yield "no line"
    elif not marked[0] and not any(part in culprits[0]["file"] for part in expect.get("culprit_in", ())):
        yield f"line {Path(culprits[0]['file']).name}:{culprits[0]['line']}"
    elif not any(marked):
        yield "only the library's line"


def score(programs: list[Path], keep: Path | None) -> int:
    right = false_alarms = 0
    for program in programs:
        expect, lines = read_case(program)
        run = watch(program, [], keep)
        if expect["kind"] == "clean":
            faults = list(faults_on_healthy(run))
        else:
            fixed = watch(program, ["--fixed"], keep)
            faults = [*faults_on_faulty(run, expect, lines), *(f"fixed: {text}" for text in faults_on_healthy(fixed))]
        right += not faults
        false_alarms += any(fault.endswith("false alarm") for fault in faults)
        print(f"{program.stem:32} {'; '.join(faults) or 'right'}", flush=True)
    print(f"{right} of {len(programs)} right, {false_alarms} false alarms")
    return int(right < len(programs))


def show_truth(programs: list[Path]) -> None:
    for program in programs:
        for arguments in ([],) if read_case(program)[0]["kind"] == "clean" else ([], ["--fixed"]):
            with tempfile.TemporaryDirectory() as folder:
                done = run_copy(program, folder, [str(HERE / "malloc_curve.py")], arguments)
            error = done.stderr.splitlines()[-1] if done.returncode else ""
            print(f"{' '.join([program.stem, *arguments]):38}", *done.stdout.splitlines()[-1:], error, flush=True)


def main() -> int:
    programs = {path.stem: path for path in sorted((HERE / "jobs").glob("*.py"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="store each run's report and stderr here")
    parser.add_argument("--truth", action="store_true", help="show each program's host memory without letgo")
    args = parser.parse_args()
    if unknown := set(args.names) - programs.keys():
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    chosen = [programs[name] for name in args.names or programs]
    if args.truth:
        show_truth(chosen)
        return 0
    return score(chosen, args.keep)


if __name__ == "__main__":
    sys.exit(main())
