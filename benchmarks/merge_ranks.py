"""How long `letgo report` takes to merge many ranks, beside the time it takes only to unpack their files.

python benchmarks/merge_ranks.py [--ranks 1024] [--bare]

The ranks are copies of two real runs of a narrow twelve-layer GPT-2, one healthy and one that leaks. With --bare, each
rank has one capture and no stored conclusion, as from `letgo.save(letgo.capture(), ...)`.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path

import letgo

JOB = """
import sys, torch, transformers
def main():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=24, vocab_size=64))
    optimizer, history = torch.optim.AdamW(model.parameters()), []
    for _ in range(20):
        tokens = torch.randint(64, (2, 8))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        if sys.argv[1] == "leaky":
            history.append(torch.empty(1 << 18))
main()
"""
LETGO = [sys.executable, "-m", "letgo"]
ODD_RANK = 7


def real_files(folder, kind, bare):
    (folder / "job.py").write_text(JOB)
    subprocess.run([*LETGO, "run", "--folder", kind, "job.py", kind], cwd=folder, check=True, capture_output=True)
    paths = sorted((folder / kind).glob("*rank*.letgo"))
    if not bare:
        return paths
    letgo.save(replace(letgo.load(paths[-2]), job_state=None, conclusion=None), folder / f"{kind}.letgo")
    return [folder / f"{kind}.letgo"]


def unpacked(path):
    header, _, packed = path.read_bytes().partition(b"\n")
    return header, zlib.decompress(packed, 31)


def copy_as_ranks(path, ranks, world_size, folder):
    header, text = unpacked(path)
    front, marker, rest = text.partition(b',"graph":{"')
    data = json.loads(front + b"}")
    for rank in ranks:
        data["process"] |= {"rank": rank, "world_size": world_size, "host": f"node{rank // 8}"}
        if data["logbook"]:
            data["logbook"] |= {"job": f"node{rank // 8}", "key": str(rank)}
        packed = zlib.compress(json.dumps(data, separators=(",", ":")).encode()[:-1] + marker + rest, 1, 31)
        (folder / f"{rank}-{path.name}").write_bytes(header + b"\n" + packed)


def cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--bare", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "all"
        folder.mkdir()
        for kind, ranks in ("healthy", set(range(args.ranks)) - {ODD_RANK}), ("leaky", [ODD_RANK]):
            for path in real_files(Path(name), kind, args.bare):
                copy_as_ranks(path, ranks, args.ranks, folder)
        files = list(folder.iterdir())
        began = time.process_time()
        size = sum(len(unpacked(path)[1]) for path in files)
        unpacking = time.process_time() - began
        began, spent = time.monotonic(), cpu_of_children()
        done = subprocess.run([*LETGO, "report", "--format", "json", folder], capture_output=True)
        seconds, spent = time.monotonic() - began, cpu_of_children() - spent
    report = json.loads(done.stdout)
    print(f"{len(report['processes']):,} ranks, {len(files):,} files, {size / 2**30:.1f} GiB unpacked")
    print(f"merged in {seconds:.1f} s; {spent:.1f} s of CPU, {spent / unpacking:.2f}x unpacking the files")
    for finding in report["findings"]:
        if finding["severity"] == "error":
            print(f"ranks {finding['ranks']}: {finding['summary']}")


if __name__ == "__main__":
    main()
