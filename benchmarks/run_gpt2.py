"""What `letgo run` and `guard` cost GPT-2 small on a GPU, and what `run` says of three OOMs.

python benchmarks/run_gpt2.py [--steps 250] [--only cost|generate|ooms]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = str(Path(__file__).with_name("gpt2_job.py"))
WARM_UP, TWINS = 30, 6
MIB = 1 << 20


def start(flaw, steps, mebibytes, remedy="none", folder=None):
    watch = ["-m", "letgo", "run", "--folder", folder, "--format", "json", "--output", f"{folder}.json"]
    command = [sys.executable, *(watch if folder else []), JOB, flaw, str(steps), str(mebibytes), remedy]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def take_turns(jobs):
    """Round and round, so that the machine's moods fall on all alike. Gives each job's last line."""
    lines = {name: job.stdout.readline() for name, job in jobs.items()}
    while waiting := [name for name, line in lines.items() if line == "ready\n"]:
        for name in waiting:
            print(file=jobs[name].stdin, flush=True)
            lines[name] = jobs[name].stdout.readline()
    return lines


def show_warnings(errors):
    lines = errors.splitlines()
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if line.startswith("letgo:") and "the captures are in" not in line:
            print(f"    {line}", *[f"\n    {following}"] * following.startswith("     "))


def cost_jobs(steps, folder):
    return {
        "plain": start("none", steps, 64),
        "letgo run": start("none", steps, 64, folder=f"{folder}/run"),
        "guard, with the cycle": start("cycle", steps, 64, "guard"),
        "plain again": start("none", steps, 64),
        # One process can be a few percent slower than its twin, so each has one.
        "letgo run again": start("none", steps, 64, folder=f"{folder}/again"),
        "guard again": start("cycle", steps, 64, "guard"),
        "gc.collect(), with the cycle": start("cycle", WARM_UP + 10, 64, "collect"),
    }


def generate_jobs(steps, folder):
    """Launches are bound by the host, where twins differ by more than letgo costs. So there are many."""
    Path(folder).mkdir()
    jobs = {}
    for twin in ("", *(f" {number}" for number in range(2, TWINS + 1))):
        jobs[f"plain{twin}"] = start("generate", steps, 0)
        jobs[f"letgo run{twin}"] = start("generate", steps, 0, folder=f"{folder}/run{twin}")
    return jobs


def measure_cost(jobs, folder):
    results = {}
    for name, output in take_turns(jobs).items():
        errors = jobs[name].communicate()[1]
        if not output:
            sys.exit(errors)
        results[name] = json.loads(output) | {"errors": errors}
    plain = [time for name in results if name.startswith("plain") for time in results[name]["times"][WARM_UP:]]
    print(f"Steps {WARM_UP + 1} on. The plain step takes {statistics.median(plain) * 1e3:.1f} ms.")
    for name, result in results.items():
        times = result["times"][WARM_UP:]
        ratios = (f"{f.__name__} {f(times) / f(plain):.3f}x" for f in (statistics.median, statistics.mean))
        extra = max(result["levels"][WARM_UP:]) - max(results["plain"]["levels"][WARM_UP:])
        first = sum(result["times"][:WARM_UP])
        print(f"{name:30}", *ratios, f"first {WARM_UP} steps {first:.1f} s, peak {extra / MIB:+.0f} MiB", sep="  ")
        show_warnings(result["errors"])
    for kind in "plain", "letgo run":
        medians = [statistics.median(results[name]["times"][WARM_UP:]) for name in results if name.startswith(kind)]
        ratios = [median / statistics.median(plain) for median in medians]
        print(f"{kind}: {statistics.mean(ratios):.3f} ± {statistics.stdev(ratios) / len(ratios) ** 0.5:.3f}x")
    print("verdict of the run:", json.loads(Path(f"{folder}/run.json").read_text())["verdict"])


def oom_jobs(folder):
    return {flaw: start(flaw, 400, 1024, folder=f"{folder}/{flaw}") for flaw in ("list", "cycle", "batch")}


def provoke_ooms(jobs, folder):
    for flaw, job in jobs.items():
        errors = job.communicate()[1]  # with stdin closed, it does not wait
        print(f"\n===== {flaw}")
        show_warnings(errors)
        report = subprocess.run([sys.executable, "-m", "letgo", "report", f"{folder}/{flaw}"], capture_output=True)
        print(report.stdout.decode())
        first = json.loads(Path(f"{folder}/{flaw}.json").read_text())["findings"][0]
        print("cause:", first["cause"], "lines:", [culprit["line"] for culprit in first["culprits"]])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--only", choices=["cost", "generate", "ooms"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # All import at once, to save time.
        timed = cost_jobs(args.steps, folder) if args.only in (None, "cost") else {}
        provoke_ooms(oom_jobs(folder) if args.only in (None, "ooms") else {}, folder)
        if timed:
            measure_cost(timed, folder)
        if args.only in (None, "generate"):
            measure_cost(generate_jobs(args.steps, f"{folder}/generate"), f"{folder}/generate")


if __name__ == "__main__":
    main()
