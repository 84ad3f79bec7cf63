"""What `letgo peak` predicts for programs that use real libraries, beside what the edits really save.

python benchmarks/peak_edits.py [--only NAME ...] [--jobs N] [--sources FOLDER] [--reports FOLDER]

It needs transformers, peft, lightning, timm, diffusers and trl, and clones two repositories into --sources. Each job
takes up to 8 GiB of a GPU. Without one, the programs are small and no batch is tried.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
ROOM = 8 << 30
ON_GPU = bool(shutil.which("nvidia-smi"))
PROGRAMS = Path(__file__).with_name("peaks")
# Each is the parent of the commit that lowered its peak.
SOURCES = {
    "nanoGPT": ("https://github.com/karpathy/nanoGPT", "a82b33b525ca9855d705656387698e13eb8e8d4b"),
    "trl": ("https://github.com/huggingface/trl", "8e4d5e9c44ebaaa1d8f895fffe74d600a185973e"),
}
MEASURE = """
import itertools, runpy, sys, torch
sys.argv.pop(0)
if torch.cuda.is_available():
    runpy.run_path(sys.argv[0], run_name="__main__")
    print(torch.cuda.max_memory_allocated())
else:
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        runpy.run_path(sys.argv[0], run_name="__main__")
    changes = sorted((e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]")
    print(max(itertools.accumulate(size for _, size in changes)))
"""


@dataclass(frozen=True)
class Edit:
    says: str
    replacements: tuple[tuple[str, str], ...]
    basis: str = "first"  # or "checkpointing"; or "public", for a project's own fix where letgo gave another
    file: str = ""  # if not the program


@dataclass(frozen=True)
class Case:
    command: str
    edits: tuple[Edit, ...] = ()
    source: str = ""
    setup: str = ""
    tries_batch: bool = False


def inserted(code: str, after: str, file: str = "") -> Edit:
    indent = after[: len(after) - len(after.lstrip())]
    return Edit(f"`{code}`", ((after, f"{after}\n{indent}{code}"),), file=file)


def checkpointed(call: str, before: str) -> Edit:
    return Edit("checkpointing", ((before, f"{call}\n{before}"),), "checkpointing")


NANOGPT = "train.py --init_from=resume --dataset=random --compile=False --max_iters=4 --gradient_accumulation_steps=1"
DPO = "trl/trainer/dpo_trainer.py"
SHIFT = "            ref_shift_logits = ref_outputs.logits[..., :-1, :].contiguous()"
HUGGING_FACE = checkpointed("model.train().gradient_checkpointing_enable()", "optimizer =")
CASES = {
    "GPT-2 loop": Case(
        "gpt2_loop.py", (inserted("del outputs", "    loss = outputs.loss"), HUGGING_FACE), tries_batch=True
    ),
    "PEFT LoRA loop": Case("lora_loop.py", (inserted("del outputs", "    loss = outputs.loss"),), tries_batch=True),
    "Trainer": Case("trainer.py", tries_batch=True),
    "generate": Case(
        "generate.py",
        (Edit("`no_grad`", (("logits = model(", "logits = torch.no_grad()(model)("),)),),
        tries_batch=True,
    ),
    "Lightning": Case("lightning_module.py", (Edit("keep no logits", ((', "logits": outputs.logits', ""),)),)),
    "timm": Case(
        "timm_loop.py",
        (
            inserted("optimizer.zero_grad()", "    optimizer.step()"),
            checkpointed("model.set_grad_checkpointing()", "optimizer ="),
        ),
        tries_batch=True,
    ),
    "diffusers": Case("diffusion.py", tries_batch=True),
    "TRL DPOTrainer": Case("dpo.py"),
    "nanoGPT before its fix": Case(
        NANOGPT + (" --batch_size=4" if ON_GPU else " --batch_size=2 --block_size=64 --device=cpu"),
        (
            Edit("`del logits`", (("# immediately async", "del logits  # immediately async"),)),
            Edit("`del checkpoint, state_dict`", (("# compile the model", "del checkpoint, state_dict"),), "public"),
        ),
        "nanoGPT",
        "nanogpt_setup.py",
    ),
    "TRL before its fix": Case(
        "dpo.py",
        (
            inserted("del ref_outputs", SHIFT, DPO),
            Edit("no `.contiguous()`", ((":-1, :].contiguous()", ":-1, :]"),), "public", DPO),
        ),
        "trl",
    ),
}


class Bench:
    def __init__(self, work: Path, sources: Path, reports: Path | None, pool: ThreadPoolExecutor) -> None:
        self._work, self._sources, self._reports, self._pool = work, sources, reports, pool

    def rows(self, name: str) -> tuple[list[str], str]:
        """Those of the table of edits, and that of the table of batches."""
        case = CASES[name]
        home = self._pool.submit(self._prepare, case).result()
        recorded = self._pool.submit(self._record, name, home)
        runs = [self._pool.submit(self._measure, case, self._edited(case, home, edit)) for edit in (None, *case.edits)]
        report = recorded.result()
        peak = next(peak for peak in report["peaks"] if (peak["device"] != "cpu") == ON_GPU)
        batches = self._try_batches(name, home, peak["fit"]) if case.tries_batch and ON_GPU else ""
        before, *afters = (run.result() for run in runs)
        first = next((finding for finding in report["findings"] if finding["kind"] == "peak"), None)
        predicted = {
            "first": first and first["bytes_saved"],
            "checkpointing": peak["fit"]["bytes_saved_by_checkpointing"],
        }
        lead = f"| {name} | {mib(before)} | {mib(peak['bytes'])}"
        rows = [
            f"{lead} | {edit.says} | {mib(predicted.get(edit.basis))} | {mib(before - after)} |"
            for edit, after in zip(case.edits, afters, strict=True)
        ]
        if all(edit.basis != "first" for edit in case.edits):
            rows.insert(0, f"{lead} | {first['cause'] if first else 'none found'} | {mib(predicted['first'])} | |")
        return rows, batches

    def _prepare(self, case: Case) -> Path:
        home = Path(tempfile.mkdtemp(dir=self._work))
        shutil.copytree(PROGRAMS, home, dirs_exist_ok=True)
        if case.source:
            checkout, (url, commit) = self._sources / case.source, SOURCES[case.source]
            if not checkout.exists():
                subprocess.run(["git", "clone", "-q", url, checkout], check=True)
                subprocess.run(["git", "-C", checkout, "checkout", "-q", commit], check=True)
            shutil.copytree(checkout, home, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git"))
        if case.setup:
            python(home, [case.setup])
        return home

    def _edited(self, case: Case, home: Path, edit: Edit | None) -> Path:
        if edit is None:
            return home
        copy = Path(tempfile.mkdtemp(dir=self._work), "copy")
        shutil.copytree(home, copy, copy_function=os.symlink, ignore=shutil.ignore_patterns("__pycache__"))
        file = copy / (edit.file or case.command.split()[0])
        text = file.read_text()
        for old, new in edit.replacements:
            if old not in text:
                raise RuntimeError(f"{file.name} does not have {old!r}")
            text = text.replace(old, new)
        file.unlink()
        file.write_text(text)
        return copy

    def _record(self, name: str, home: Path) -> dict:
        records, case = tempfile.mkdtemp(dir=self._work), CASES[name]
        words = ["-m", "letgo", "peak", "--folder", records, *case.command.split()]
        text = python(home, words, **{"ROOM": str(ROOM)} if case.tries_batch else {}).stderr
        if self._reports:
            (self._reports / f"{name}.txt").write_text(text)
        return json.loads(python(home, ["-m", "letgo", "report", "--format", "json", records]).stdout)

    def _measure(self, case: Case, folder: Path, **env: str) -> int:
        return int(python(folder, ["-c", MEASURE, *case.command.split()], **env).stdout.splitlines()[-1])

    def _try_batches(self, name: str, home: Path, fit: dict) -> str:
        def outcome(batch: int) -> str:
            try:
                return f"fits, {mib(self._measure(CASES[name], home, ROOM=str(ROOM), SCALE=str(batch / fit['batch'])))}"
            except RuntimeError as error:
                if "out of memory" not in str(error):
                    raise
                return "out of memory"

        if not (largest := fit["largest_batch"]):
            return f"| {name} | not found | | | | |"
        more = -(-5 * largest // 4)
        at, above = self._pool.map(outcome, (largest, more))
        return f"| {name} | {fit['batch']} | {largest} | {at} | {more} | {above} |"


def python(folder: Path, words: list[str], **env: str) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", **env}
    done = subprocess.run([sys.executable, *words], cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return done


def mib(size: int | None) -> str:
    return "none" if size is None else f"{size / MIB:,.{0 if ON_GPU else 1}f}"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--sources", type=Path, default=Path("build/peak-sources"))
    parser.add_argument("--reports", type=Path, help="keep letgo's text reports in this folder")
    args = parser.parse_args()
    batches = []
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(args.jobs) as pool:
        bench = Bench(Path(work), args.sources.absolute(), args.reports, pool)
        print("| program | peak, MiB | by letgo | edit | predicted | measured |" + "\n" + "| --- " * 6 + "|")
        with ThreadPoolExecutor(len(args.only)) as cases:
            for name, result in [(name, cases.submit(bench.rows, name)) for name in args.only]:
                rows, batch = ([f"{name} failed: {result.exception()}"], "") if result.exception() else result.result()
                print(*rows, sep="\n", flush=True)
                batches += [batch] * bool(batch)
    if batches:
        print(f"\n| in {ROOM >> 30} GiB | batch | largest, by letgo | at that, MiB | a quarter more | at that |")
        print("| --- " * 6 + "|", *batches, sep="\n")


if __name__ == "__main__":
    main()
