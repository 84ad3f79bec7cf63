"""torch.cuda.MemPool and CUDA graphs both keep private pools."""

import json

import pytest
from jobs import Job
from support import MIB, run_letgo, run_python

pytestmark = pytest.mark.gpu

CALLS = """
import sys, letgo, torch
POOL, KEPT = torch.cuda.MemPool(), []
def stage():
    with torch.cuda.use_mem_pool(POOL):
        staged = torch.ones(1 << 20, device="cuda")
    KEPT.append(staged)  # <- culprit
def healthy():
    with torch.cuda.use_mem_pool(POOL):
        torch.ones(1 << 20, device="cuda")
def replay():
    if not KEPT:
        KEPT.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(KEPT[0], pool=torch.cuda.graph_pool_handle()):
            KEPT.append(torch.ones(16 << 20, device="cuda").relu())
    KEPT[0].replay()
if __name__ == "__main__":
    for _ in range(40):
        globals()[sys.argv[1]]()
        letgo.step()
    KEPT.clear()
"""
IDLE = """
import json, letgo, torch
def lines():
    lines = letgo.analyze(letgo.capture()).account["cuda:0"].lines
    return [lines.get(name, 0) >> 26 for name in ("allocator cache", "graph pools")]
pool = torch.cuda.MemPool()
with torch.cuda.use_mem_pool(pool):
    torch.ones(16 << 20, device="cuda")
before, graphs = lines(), [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
for graph, shared in zip(graphs, [None, torch.cuda.graph_pool_handle()]):
    with torch.cuda.graph(graph, pool=shared):
        torch.ones(32 << 20, device="cuda")
print(json.dumps([before, lines()]))
"""


def test_run_finds_a_leak_in_a_mempool(tmp_path):
    job = Job(tmp_path, CALLS)
    (finding,) = job.run("stage").errors
    assert (finding["device"], finding["bytes_per_call"]) == ("cuda:0", 4 * MIB) and job.blames_the_line(finding)


@pytest.mark.parametrize("function", ["healthy", "replay"])
def test_run_passes_a_private_pool_that_is_reused(tmp_path, function):
    done = Job(tmp_path, CALLS).run(function)
    assert (done.status, done.report["verdict"]) == (0, "pass"), done.stderr


@pytest.mark.parametrize(("function", "verdict"), [("stage", "fail"), ("healthy", "pass"), ("replay", "pass")])
def test_check_judges_a_private_pool_as_any_memory(tmp_path, function, verdict):
    job = Job(tmp_path, CALLS)
    report = json.loads(run_letgo("check", "--format", "json", f"job.py:{function}", cwd=tmp_path).stdout)
    assert report["verdict"] == verdict
    assert verdict == "pass" or job.blames_the_line(report["findings"][0])


def test_a_mempools_free_blocks_are_cache_and_not_the_graphs():
    done = run_python("-c", IDLE)
    assert json.loads(done.stdout or "[]") == [[1, 0], [1, 4]], done.stderr
