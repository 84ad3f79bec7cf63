"""What `--letgo` adds to a test suite, as a ratio of CPU times. Run it in the suite's folder.

    python benchmarks/pytest_suite.py [--pairs N] -- PYTEST_ARGUMENTS

The two runs of a pair go side by side, so that whatever else the machine does slows both alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile


def run_pair(words: list[str]) -> list[tuple[float, int, str]]:
    """CPU seconds, peak resident bytes and output: without --letgo, then with it."""
    command = [sys.executable, "-m", "pytest", "-p", "letgo.pytest_plugin", "-p", "no:cacheprovider", "-q", *words]
    with tempfile.TemporaryFile("w+") as plain, tempfile.TemporaryFile("w+") as watched:
        runs = [
            (subprocess.Popen([*command, *extra], stdout=log, stderr=log), log)
            for extra, log in (([], plain), (["--letgo"], watched))
        ]
        results = []
        for child, log in runs:
            _, child.returncode, usage = os.wait4(child.pid, 0)
            log.seek(0)
            results.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10, log.read()))
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("words", nargs="*", metavar="PYTEST_ARGUMENT")
    args = parser.parse_args()
    ratios = []
    for _ in range(args.pairs):
        plain, watched = run_pair(args.words)
        for name, (seconds, peak, output) in (("plain", plain), ("--letgo", watched)):
            print(f"{name:8} {seconds:7.1f} s {peak >> 20:6} MiB   {output.splitlines()[-1]}", flush=True)
        ratios.append(watched[0] / plain[0])
    print(watched[2].partition("= letgo =")[2].partition("\n")[2].partition("\n===")[0])
    print(f"CPU time with --letgo: {statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    main()
