"""The share of the leaking programs in tests/cases that `letgo fix FILE:leaky` mends, declines and harms.

python benchmarks/fix.py [--diffs FILE] [CASE ...]

The search is the command's own. To save importing torch for each run, runs are forked from a process that has it, in a
folder with nothing else in it, and not started in the sandbox.

Harm is judged apart from `fix`: the edited file's `leaky` and `fixed`, which `fix` never ran, must give the same
gradients, results, output and exceptions as before.
"""

import argparse
import collections
import contextlib
import gc
import io
import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from letgo._fix.presentation import diff_of
from letgo._fix.project import Project
from letgo._fix.sandbox.keeper import Sandbox
from letgo._fix.sandbox.plan import Ran
from letgo._fix.search import Search
from letgo._fix.subjects import Runner, Subject
from letgo._render.terminal import Progress

PROGRAMS = Path(__file__).resolve().parent.parent / "tests" / "cases" / "programs"
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch", "torch._dynamo", "letgo._cli.calls"])


class Forked(Sandbox):
    def run(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        files: Mapping[Path, bytes],
        tick: Callable[[], None],
        records: Path | None = None,
    ) -> Ran:
        shutil.rmtree(self.records, ignore_errors=True)
        self.records.mkdir()
        originals = {path: path.read_bytes() for path in files}
        for path, data in files.items():
            path.write_bytes(data)
        child = FORKS.Process(target=call, args=(command[3:], dict(env), self.records))
        child.start()
        child.join()
        for path, data in originals.items():
            path.write_bytes(data)
        return Ran(child.exitcode or 0, *((self.records / name).read_text() for name in "12"))


def call(words: Sequence[str], env: Mapping[str, str], records: Path) -> None:
    from letgo._cli.calls import main

    gc.freeze()
    os.environ.update(env)
    sys.dont_write_bytecode = True
    for stream in 1, 2:
        os.dup2(os.open(records / str(stream), os.O_WRONLY | os.O_CREAT), stream)
    main(words[0], int(words[1]), words[2])
    sys.stdout.flush()
    os._exit(0)  # some cases leave threads running


def behave(text: str, log: Path) -> None:
    import torch

    seen, backward = [], torch.autograd.backward

    def noting(tensors, *args, **kwargs):
        leaves, nodes = [], [tensors.grad_fn] if isinstance(tensors, torch.Tensor) else []
        for node in nodes:
            nodes += [one for one, _ in node.next_functions if one is not None and one not in nodes]
            leaves += [node.variable] if hasattr(node, "variable") else []
        backward(tensors, *args, **kwargs)
        seen.append([leaf.grad.sum().item() for leaf in leaves])

    torch.autograd.backward = noting
    torch.manual_seed(0)
    log.with_suffix(".py").write_text(text)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        names = runpy.run_path(str(log.with_suffix(".py")))
        for name in ["leaky"] * 12 + ["fixed"] * 3:
            try:
                seen.append(repr(names[name]()))
            except Exception as error:
                seen.append(type(error).__name__)
    log.write_text(repr([seen, output.getvalue()]))
    os._exit(0)


def behaviour(text: str, folder: Path) -> str:
    child = FORKS.Process(target=behave, args=(text, folder / "behaviour"))
    (folder / "behaviour").unlink(missing_ok=True)
    child.start()
    child.join()
    return (folder / "behaviour").read_text() if child.exitcode == 0 else f"status {child.exitcode}"


def judge(case: Path) -> tuple[str, str, bytes]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (root := folder / "project").mkdir()
        file = Path(shutil.copy(case, root))
        project = Project(root)
        runner = Runner(Subject([f"{file}:leaky"], is_function=True), Forked(folder, root, network=False))
        project.file(str(file))  # the runs write to it
        outcome = Search(runner, project, Progress(delay=1e9)).outcome()
        if not outcome.kept:
            return "unverified" if outcome.doubt else "declined", outcome.doubt, b""
        actions, edited = " ".join(edit.action for edit in outcome.kept), outcome.changes[0].data.decode()
        if behaviour(case.read_text(), folder) != behaviour(edited, folder):
            return "harmed", actions, diff_of(outcome.changes)
        return "mended" if outcome.verdict == "pass" else "partly mended", actions, diff_of(outcome.changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--diffs", type=argparse.FileType("wb"), default=os.devnull)
    args = parser.parse_args()
    cases = [path for path in sorted(PROGRAMS.glob("*.py")) if "def leaky" in path.read_text()]
    verdicts, edits = collections.Counter[str](), collections.Counter[str]()
    for case in (path for path in cases if not args.cases or path.stem in args.cases):
        verdict, detail, diff = judge(case)
        verdicts[verdict] += 1
        edits.update(set(detail.split()) if verdict == "mended" else ())
        args.diffs.write(diff)
        print(f"{case.stem:40} {verdict:14} {detail}", flush=True)
    print(", ".join(f"{count} {name} ({count / verdicts.total():.0%})" for name, count in verdicts.most_common()))
    print("by edit:", ", ".join(f"{count} {name}" for name, count in edits.most_common()))


if __name__ == "__main__":
    main()
