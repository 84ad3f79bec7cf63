"""Private pools, of MemPools and of graphs that share one: pools.py SCENARIO OUT.pickle"""
import sys

import torch

scenario, out = sys.argv[1:]
kept = []


def step(pool):
    model(torch.ones(512, 1024, device="cuda")).sum().backward()
    with torch.cuda.use_mem_pool(pool):
        staged = torch.ones(1 << 20, device="cuda")
    if "leak" in scenario:
        kept.append(staged)
    optimizer.step()
    optimizer.zero_grad()


def capture(batch, pool, stream):
    tokens = torch.zeros(batch, 1024, device="cuda")
    model(tokens)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool, stream=stream):
        logits = model(tokens).relu()
    return graph, tokens, logits


def capture_all(pool, stream=None):
    with torch.no_grad():
        return [capture(batch, pool, stream) for batch in range(1024, 2048, 128)]


def train(stream):
    pool = torch.cuda.MemPool()
    with torch.cuda.stream(stream):
        for _ in range(10):
            step(pool)
    return pool


model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters())
shared = torch.cuda.graph_pool_handle()
if "late" in scenario:
    with torch.no_grad():
        first = capture(64, shared, None)
torch.cuda.memory._record_memory_history(stacks="python")
if "graphs" in scenario:
    graphs = capture_all(shared)
if "mempool" in scenario:
    pool = train(torch.cuda.Stream() if "side" in scenario else None)
if "compiled" in scenario:
    compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
    with torch.no_grad():
        for batch in list(range(1024, 1792, 128)) * 3:
            compiled(torch.zeros(batch, 1024, device="cuda"))
torch.cuda.memory._dump_snapshot(out)
