"""What the source says of a growing holder."""

import runpy
import sys
from types import ModuleType

import pytest

import letgo
from letgo._capture.process import take_capture
from letgo._observe.heap.captures import observe_objects
from letgo._observe.heap.heaps import Heaps
from letgo._tracing.uses import uses_of

pytestmark = pytest.mark.usefixtures("small_heap")
SIZE = 64 << 10
PROGRAM = """
import heapq, pickle, random
import numpy as np

LIMIT, OPTIONS = 1000, {{"size": 500, "off": None}}

class Store:
    most = 300

    def __init__(self):
        self.items, self.table, self.times, self.capacity, self.count = [], {{}}, [], 200, 0

    def is_full(self):
        return len(self.items) >= self.capacity

    def step(self):
        self.count += 1
        new = np.ones({size}, np.uint8)
        {step}

store = Store()

def finish():
    {finish}
"""


def program(folder, step, finish="pass"):
    step, finish = step.replace("\n", "\n        "), finish.replace("\n", "\n    ")
    (folder / "program.py").write_text(PROGRAM.format(size=SIZE, step=step, finish=finish))
    return runpy.run_path(str(folder / "program.py"))


ADD = "self.items.append(new)\n"
TRIMMED = [
    (ADD + "if len(self.items) > self.capacity:\n    self.items.pop(0)", 200),
    (ADD + "del self.items[:-Store.most]", 300),
    (ADD + "self.items = self.items[-2 * self.most:]", 600),
    ("if not self.is_full():\n    " + ADD, 200),
    ("self.table[self.count] = new\nwhile len(self.table) > 400:\n    del self.table[min(self.table)]", 400),
    ("self.table[self.count % self.capacity] = new", 200),
]
UNTRIMMED = [
    ADD + "self.times.append(0)\nif len(self.times) > self.capacity:\n    self.times.pop(0)",
    ADD * 2 + "if len(self.items) > 500:\n    self.items.pop(0)",
    "self.items.extend([new, 0])\nif len(self.items) > 500:\n    self.items.pop(0)",
    ADD * 2 + "if len(self.items) > 5:\n    self.items.pop(0)",
    ADD + "self.capacity = None\nif self.capacity and len(self.items) > self.capacity:\n    self.items.pop(0)",
    ADD + "if len(self.items) > self.capacity:\n    print('full')",
]


@pytest.mark.parametrize(("step", "entries"), TRIMMED)
def test_a_container_that_is_trimmed_by_hand_is_retained_with_its_full_size(tmp_path, step, entries):
    report = letgo.check(program(tmp_path, step)["store"].step, calls=19)
    (finding,) = report.findings
    assert (report.verdict, finding.kind) == ("pass", "retained")
    assert f"level off at {entries * SIZE / 2**20:.1f} MiB" in " ".join(finding.details)


@pytest.mark.parametrize("step", UNTRIMMED)
@pytest.mark.slow
def test_a_limit_that_does_not_hold_is_no_excuse(tmp_path, step):
    report = letgo.check(program(tmp_path, step)["store"].step, calls=19)
    assert (report.verdict, report.findings[0].kind) == ("fail", "growth")


RECORD = "self.items.append({'score': 1, 'model': new})"
READS = [
    (ADD, "print(len(store.items), store.items[-1])", "never"),
    (ADD, "print(np.concatenate(store.items).mean())", "later"),
    (ADD, "store.save()\npickle.dumps(store)", "later"),
    (ADD, "scores = np.stack(store.items)\nprint(scores.argmax(1))", "labels"),
    (ADD, "scores = np.stack(store.items)\nprint(scores.argmax(1), scores @ scores.T)", "later"),
    (RECORD, "print(max(store.items, key=len), [each['score'] for each in store.items])", "picks"),
    (RECORD, "print([each['model'].sum() for each in store.items])", "later"),
    (ADD + "if self.count < 0:\n    store.later(self.items.remove)", "pass", "unknown"),
    ("self.table.setdefault(self.count, new)\nself.table.get(0)", "pass", "unknown"),
]


@pytest.mark.parametrize(("step", "finish", "reads"), READS)
@pytest.mark.slow
def test_what_the_program_reads_later(tmp_path, monkeypatch, step, finish, reads):
    module, captures = ModuleType("program"), []
    vars(module).update(program(tmp_path, step, finish))
    monkeypatch.setitem(sys.modules, "program", module)
    for number in range(3):
        module.store.step()
        captures.append(take_capture("step", number))
    growing = [seen.suspect for seen in observe_objects(Heaps(captures)) if seen.grows and seen.holder == "root"]
    assert [use.reads for use in uses_of(growing).values()] == [reads]
