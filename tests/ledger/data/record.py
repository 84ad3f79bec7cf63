"""Records this folder's files. It needs a GPU, nvcc, torch and transformers: python tests/ledger/data/record.py"""

import gc
import gzip
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from letgo._capture.backends.ledger.recording import start_ledger
from letgo._formats.capture_file import encode
from letgo._graph.index import GraphIndex
from letgo._graph.reachability import Reachability
from letgo._launch.injection import injection_environment, name_ledgers
from letgo._model.graph import Graph
from letgo._session.recorder import BASELINE, CollectingRecorder

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
SHORT, LONG, ALLOCATOR = (1, 5, 6, 7), (1, 26, 32, 32), "PYTORCH_CUDA_ALLOC_CONF"
# Folder: a function of gpu_calls.py, the calls before each capture, and the environment.
SERIES = {
    "plans_wait": ("plans_wait", LONG, {}),
    "plans_wait_no_cupti": ("plans_wait", LONG, {"LETGO_CUPTI": "/no/such/libcupti.so"}),
    "plans_never_destroyed": ("plans_never_destroyed", LONG, {}),
    "error_path": ("error_path", LONG, {}),
    "foreign_tensors_kept": ("foreign_tensors_kept", SHORT, {}),
    "libraries": ("libraries", SHORT, {}),
    "new_fft_length": ("new_fft_length", LONG, {}),
    "new_image_size": ("new_image_size", LONG, {}),
    "new_matmul_shape": ("new_matmul_shape", SHORT, {}),
    "new_stream": ("new_stream", SHORT, {}),
    "graph_replay": ("graph_replay", (2,), {}),
    "gpt2": ("gpt2_step", (3,), {}),
    "gpt2_expandable": ("gpt2_step", (3,), {ALLOCATOR: "expandable_segments:True"}),
    "gpt2_async": ("gpt2_step", (3,), {ALLOCATOR: "backend:cudaMallocAsync"}),
}


def anonymous(text, *folders):
    for folder in (*folders, ROOT):
        text = text.replace(os.fsencode(folder), b"/project")
    return text.replace(os.fsencode(sys.prefix), b"/venv").replace(f'"{socket.gethostname()}"'.encode(), b'"gpu"')


def pruned(graph):
    """Only the garbage, and the paths to the GPU's buffers."""
    reach = Reachability(GraphIndex(graph))
    buffers = [at for at in reach.parent if graph.nodes[at].label[:3:2] == ("buffer", "cuda:0")]
    kept = {*reach.garbage, *buffers, *(edge.source for at in buffers for edge in reach.path_to(at))}
    new = {old: at for at, old in enumerate(sorted(kept))}
    edges = (e._replace(source=new[e.source], target=new[e.target]) for e in graph.edges if {*e[:2]} <= kept)
    return Graph(tuple(graph.nodes[at] for at in new), tuple(edges))


def record_series(name):
    function, lengths, _ = SERIES[name]
    start_ledger()
    sys.path.insert(0, str(HERE.parent))
    call = getattr(__import__("gpu_calls"), function)
    gc.disable()
    recorder, calls = CollectingRecorder(), 0
    recorder.capture(BASELINE, 0)
    for length in lengths:
        with recorder.calling():
            for _ in range(length):
                call()
        calls += length
        recorder.capture("first" if calls == length else "interval", calls)
    shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / name).mkdir()
    for capture in recorder.captures:
        header, _, packed = encode(replace(capture, graph=pruned(capture.graph))).partition(b"\n")
        packed = gzip.compress(anonymous(gzip.decompress(packed)), mtime=0)
        (HERE / name / f"{capture.step}.letgo").write_bytes(header + b"\n" + packed)


def record_program(folder):
    program = folder / "plan_workspace"
    subprocess.run(["nvcc", "-g", ROOT / "examples" / "plan_workspace.cu", "-o", program], check=True)
    for name, words in ("plan_workspace", []), ("plan_workspace_fixed", ["fixed"]):
        subprocess.run([program, *words], env={**os.environ, **injection_environment(folder)}, check=True)
        name_ledgers(folder)
        (ledger,) = folder.glob("*.ledger")
        (HERE / f"{name}.ledger").write_bytes(anonymous(ledger.read_bytes(), folder))
        ledger.unlink()


def main():
    jobs = [subprocess.Popen([sys.executable, __file__, name], env=os.environ | SERIES[name][2]) for name in SERIES]
    with tempfile.TemporaryDirectory() as folder:
        record_program(Path(folder))
    return max(abs(job.wait()) for job in jobs)


if __name__ == "__main__":
    sys.exit(record_series(sys.argv[1]) if sys.argv[1:] else main())
