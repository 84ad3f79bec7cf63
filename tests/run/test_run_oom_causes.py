"""What filled the memory at an OOM, where no series of captures shows it. Each program runs out for real."""

import sys

import pytest
from jobs import Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

LEAVE = """
import resource
def leave(mebibytes):
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (mebibytes << 20)
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
"""
NUMPY = f"""{LEAVE}
import numpy as np
def block(mebibytes):
    return np.empty(mebibytes << 20, np.uint8)
leave(1000)
"""
TORCH = f"""{LEAVE}
import torch
from torch import nn
net = nn.Sequential(nn.Linear(4, 4096), *(nn.Tanh() for _ in range(6)), nn.Linear(4096, 4))
def rows(mebibytes):  # of each activation
    return torch.ones(mebibytes * 64, 4)
net(rows(1)).sum().backward()
leave(600)
"""


def case(name, cause, source, first_tier=False):
    prelude = TORCH if "net" in source or "nn." in source else NUMPY
    return pytest.param(cause, prelude + source, id=name, marks=() if first_tier else pytest.mark.slow)


CASES = [
    case("the last result is alive while the next is made", "held_past_use", first_tier=True, source="""
def main():
    for _ in range(3):
        result = block(600)  # <- culprit
        print(len(result))
main()
"""),
    case("a variable that is read again", "too_large", first_tier=True, source="""
def main():
    first = block(600)
    second = block(600)
    print(first, second)
main()
"""),
    case("what a running loop goes over", "too_large", """
def main():
    batches = [block(300), block(300)]
    for batch in batches:
        print(len(batch), len(block(600)))
main()
"""),
    case("a global that a function will read", "too_large", """
table = block(600)
def look_up():
    return table[0]
def serve():
    return look_up()
scratch = block(600)
serve()
"""),
    case("a global whose readers are done", "held_past_use", """
teacher = block(600)  # <- culprit
def distil():
    return teacher[0]
distil()
student = block(600)
"""),
    case("a global that a function replaces", "held_past_use", """
model = None
def predict():
    return model[0]
def reload():
    global model
    model = block(600)  # <- culprit
for _ in range(3):
    reload()
    predict()
"""),
    case("an attribute that is replaced after the load", "held_past_use", """
class Server:
    def switch(self):
        fresh = block(600)
        self.model = fresh  # <- culprit
server = Server()
server.switch()
server.switch()
"""),
    case("an attribute that its replacement is made from", "too_large", """
class Server:
    def converted(self):
        return block(600), self.model
    def convert(self):
        self.model = self.converted()
server = Server()
server.model = block(600)
server.convert()
"""),
    case("an attribute of a stage that is over", "held_past_use", """
class Pipeline:
    def __init__(self):
        self.encoder = block(600)  # <- culprit
    def encode(self):
        return len(self.encoder)
    def decode(self, text):
        return text, block(600)
pipeline = Pipeline()
text = pipeline.encode()
pipeline.decode(text)
"""),
    case("an attribute that a later call reads", "too_large", """
class Pipeline:
    def __init__(self):
        self.encoder = block(600)
    def encode(self):
        return len(self.encoder)
    def decode(self):
        return block(600)
pipeline = Pipeline()
pipeline.decode()
pipeline.encode()
"""),
    case("an attribute that is read by a computed name", "too_large", """
class Pipeline:
    def __init__(self):
        self.encoder = block(600)
    def decode(self):
        return block(600)
pipeline = Pipeline()
pipeline.decode()
stages = [pipeline]
print(getattr(stages[0], "en" + "coder"))
"""),
    case("an attribute whose owner is saved whole", "too_large", """
import pickle
class Pipeline:
    def __init__(self):
        self.encoder = block(600)
    def decode(self):
        return block(600)
def save(thing):
    pickle.dumps(thing)
pipeline = Pipeline()
pipeline.decode()
save(pipeline)
"""),
    case("a checkpoint of which one small key is read later", "held_past_use", """
checkpoint = {"weights": block(600), "step": 3}  # <- culprit
work = block(600)
print(checkpoint["step"], work)
"""),
    case("a retry inside the handler", "held_past_use", first_tier=True, source="""
def attempt(size):
    first = block(size)
    return first, block(size)
try:
    attempt(600)
except MemoryError:  # <- culprit
    attempt(300)
"""),
    case("a retry with the error kept", "held_past_use", """
def attempt(size):
    first = block(size)
    return first, block(size)
def main():
    for size in 600, 300:
        try:
            return attempt(size)
        except MemoryError as error:
            if size == 300:
                raise
            failure = error  # <- culprit
    raise failure
main()
"""),
    case("a tensor that grows by concatenation", "leak", first_tier=True, source="""
def predict():
    results = None
    for _ in range(100):
        if results is None:
            results = block(40)
        else:
            results = np.concatenate([results, block(40)])  # <- culprit
    return results
predict()
"""),
    case("a list that fails as it is concatenated", "leak", """
def predict():
    results = []
    for _ in range(15):
        results.append(block(40))  # <- culprit
    return np.concatenate(results)
predict()
"""),
    case("a collector's method", "leak", """
class Scores:
    def __init__(self):
        self.seen = {"logits": []}
    def update(self, logits):
        self.seen["logits"].append(logits)  # <- culprit
scores = Scores()
for _ in range(100):
    scores.update(block(40))
"""),
    case("a data set that was loaded before", "too_large", """
class Data:
    def __init__(self):
        self.items = []
    def add(self, item):
        self.items.append(item)
data = Data()
for _ in range(15):
    data.add(block(40))
for item in data.items:
    print(len(item), len(block(600)))
"""),
    case("a cache that each turn reads", "too_large", """
class Cache:
    keys = block(1)
    def extended(self, more):
        self.keys = np.concatenate([self.keys, more])
        return self.keys
cache = Cache()
for _ in range(100):
    cache.extended(block(40))
"""),
    case("an evaluation without no_grad", "needless_graph", first_tier=True, source="""
def accuracy(inputs):
    scores = net(inputs)  # <- culprit
    return (scores.argmax(1) == 0).float().mean().item()
print(accuracy(rows(128)))
"""),
    case("a graph that the caller walks", "too_large", """
def loss_of(inputs):
    scores = net(inputs)
    return {"loss": scores.mean()}
def update(loss):
    loss.backward()
update(loss_of(rows(128))["loss"])
"""),
    case("a graph that is stored for later", "too_large", """
class Agent:
    def act(self):
        self.scores = net(rows(128))
    def learn(self):
        self.scores.sum().backward()
agent = Agent()
agent.act()
agent.learn()
"""),
    case("a target that is only read detached", "needless_graph", """
def step(inputs):
    target = net(inputs)  # <- culprit
    loss = (net(inputs) - target.detach()).square().mean()
    loss.backward()
step(rows(64))
"""),
    case("a sum of losses with their graphs", "leak", """
class Meter:
    total = count = 0
    def update(self, value):
        self.total += value  # <- culprit
        self.count += 1
        self.mean = self.total / self.count
meter = Meter()
for _ in range(100):
    meter.update(net(rows(4)).mean())
"""),
    case("losses that are summed for one backward pass", "too_large", """
total = 0
for _ in range(100):
    total = total + net(rows(4)).mean()
total.backward()
"""),
    case("a hook that keeps each output", "leak", """
outputs = []
def keep(module, inputs, output):
    outputs.append(output)  # <- culprit
net[0].register_forward_hook(keep)
with torch.no_grad():
    for _ in range(100):
        net(rows(34))
"""),
    case("a comprehension of outputs", "leak", """
with torch.no_grad():
    features = [net[:2](rows(34)) for _ in range(100)]  # <- culprit
"""),
    case("a model that is too large to build", "too_large", """
layers = []
for _ in range(100):
    layers.append(nn.Linear(3072, 3072))
model = nn.Sequential(*layers)
"""),
    case("an earlier fold's model and optimizer", "held_past_use", """
def build():
    return nn.Sequential(*(nn.Linear(3072, 3072, bias=False) for _ in range(5)))
for fold in range(3):
    model = build()  # <- culprit
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(torch.ones(1, 3072)).sum().backward()
    optimizer.step()
"""),
    case("this step's own logits", "too_large", """
head = nn.Linear(4, 4096)
for _ in range(3):
    logits = head(rows(240))
    loss = nn.functional.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long))
    loss.backward()
"""),
]  # fmt: skip


@pytest.mark.parametrize(("cause", "source"), CASES)
def test_the_cause_and_its_line(tmp_path, cause, source):
    job = Job(tmp_path, source)
    done = job.run()
    assert (done.status, done.oom["cause"], done.oom["severity"]) == (1, cause, "error"), done.oom["summary"]
    assert cause == "too_large" or job.blames_the_line(done.oom)


INFERENCE = f"""{LEAVE}
import time, torch
from torch import nn
net = nn.Sequential(nn.Linear(4, 4096), *(nn.Tanh() for _ in range(24)), nn.Linear(4096, 4))
net(torch.ones(1, 4))
leave(600)
"""


@pytest.mark.slow
def test_a_program_that_never_trains_needs_no_graph_that_it_stores(tmp_path):
    source = """
class Agent:
    def act(self):
        self.scores = net(torch.ones(2048, 4))  # <- culprit
agent = Agent()
agent.act()
print(agent.scores)
"""
    job = Job(tmp_path, INFERENCE + source)
    oom = job.run().oom
    assert oom["cause"] == "needless_graph" and job.blames_the_line(oom)


@pytest.mark.slow
def test_one_slow_forward_pass_is_no_leak(tmp_path):
    source = """
class Slow(nn.Module):
    def forward(self, state):
        states = []
        for layer in net:
            time.sleep(0.4)  # so that the clock takes captures
            states.append(state := layer(state))
        return state.mean(), states
Slow()(torch.ones(2048, 4))[0].backward()
"""
    done = Job(tmp_path, INFERENCE + source).run()
    assert [finding["cause"] for finding in done.errors] == ["too_large"]


@pytest.mark.slow
def test_a_source_that_was_edited_meanwhile_proves_nothing(tmp_path):
    source = """
def main():
    first = block(600)
    open(__file__, "w").write(text.replace("print(first, " + "second)", "print(second)"))
    second = block(600)
    print(first, second)
text = open(__file__).read()
main()
"""
    oom = Job(tmp_path, NUMPY + source).run().oom
    assert oom["cause"] == "too_large" and "source is missing or has changed" in oom["details"][-1]


@pytest.mark.slow
def test_too_large_says_what_the_step_holds_that_the_last_did_not(tmp_path):
    source = """
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for size in 1, 128:
    batch = rows(size)
    net(batch).mean().backward()
    optimizer.step()
"""
    oom = Job(tmp_path, TORCH + source).run().oom
    assert oom["cause"] == "too_large"
    assert "`batch` is float32[8192, 4] cpu; at step 1 it was float32[64, 4] cpu." in oom["details"]
