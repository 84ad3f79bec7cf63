"""Ways in which libraries such as peft, torchmetrics and ignite keep tensors, each of which once misled a report."""

import itertools
import random
import runpy
import string
import weakref

import pytest
import torch
from support import MIB, culprit_source, errors_of

import letgo
from letgo._capture.process import collector_off

pytestmark = pytest.mark.usefixtures("small_heap")

LIBRARY = """
import functools

class Metric:
    def __init__(self):
        self.scores, self.labels = [], []
        self.update = self._counted(self.update)

    def _counted(self, update):
        @functools.wraps(update)
        def wrapped_func(*args):
            self.updated = True
            update(*args)
        return wrapped_func

    def update(self, scores, labels):
        self.scores.append(scores)
        self.labels.append(labels)

class Task:
    def __init__(self, callback):
        self.callback = callback

class Card:
    def register_model(self, model):
        self.model = model

class Model:
    def __init__(self, weights):
        self.weights, self.card = weights, Card()
        self.card.register_model(self)
"""


@pytest.fixture
def library(tmp_path):
    file = tmp_path / "site-packages" / "meters" / "metric.py"
    file.parent.mkdir(parents=True)
    file.write_text(LIBRARY)
    return runpy.run_path(str(file))


def mebibyte():
    return torch.empty(MIB, dtype=torch.uint8)


def training_step():
    network = torch.nn.Linear(256, 256)
    optimizer, run = torch.optim.Adam(network.parameters()), torch.nn.Module()
    run.state = torch.nn.Module()
    run.state.times = {}

    def step():
        optimizer.zero_grad()
        network(torch.ones(256)).sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        run.state.times["step"] = 0

    return step


def note_on(report, words):
    (note,) = (finding for finding in report.findings if words in finding.summary)
    return note


def test_a_wrapper_around_a_keeper_is_passed_over_and_each_container_is_named(library):
    metric = library["Metric"]()

    def step():
        metric.update(torch.cat([mebibyte(), mebibyte()]), mebibyte())

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert culprit_source(finding).startswith("metric.update(")
    assert finding.bytes_per_call == 3 * MIB
    assert "scores" in finding.summary
    assert any("labels" in detail for detail in finding.details)


def test_a_constructor_that_ties_its_own_loop_is_blamed(library):
    def step():
        library["Metric"]().update(mebibyte(), None)

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert [culprit.source for culprit in finding.culprits] == [
        "self.update = self._counted(self.update)",
        'library["Metric"]().update(mebibyte(), None)',
    ]


def test_a_constructor_that_is_given_the_callback_is_not_blamed(library):
    def step():
        data = mebibyte()
        task = library["Task"](lambda: (task, data))

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert culprit_source(finding).startswith("task = library")


@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.slow
def test_submodules_under_ever_new_names_are_one_growing_table(serial):
    layer = torch.nn.Module()
    layer.adapters = torch.nn.ModuleDict()
    numbers, chance = itertools.count(), random.Random(0)

    def step():
        name = f"user{next(numbers)}" if serial else "".join(chance.choices(string.ascii_lowercase, k=8))
        layer.adapters[name] = torch.nn.Linear(512, 512, bias=False)

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert (finding.kind, finding.bytes_per_call) == ("growth", MIB)
    assert culprit_source(finding).startswith("layer.adapters[name] =")
    assert finding.expression == "layer.adapters.*.weight"
    assert "adapters" in finding.summary
    assert finding.fix.startswith("Remove entries from `adapters`")
    assert errors_of(letgo.check(step, calls=19))[0].fingerprint == finding.fingerprint


def test_gradients_are_blamed_on_backward_and_not_on_what_changes_them_in_place():
    note = note_on(letgo.check(training_step(), calls=19), "gradient")
    assert [culprit.source for culprit in note.culprits] == ["network(torch.ones(256)).sum().backward()"]


def test_optimizer_state_is_named_as_such_and_blamed_on_no_other_state():
    note = note_on(letgo.check(training_step(), calls=19), "state")
    assert "optimizer" in note.fix
    assert not any("times" in culprit.source for culprit in note.culprits)


def test_an_expression_starts_at_the_last_variable_before_the_cut():
    def make_step():
        history = []
        return lambda: history.append({"loss": mebibyte()})

    step = make_step()
    (finding,) = errors_of(letgo.check(step, calls=19))
    assert finding.expression == 'history[*]["loss"]'


def test_a_note_of_a_few_bytes_gets_no_diagram():
    counts = torch.nn.Module()

    def step():
        counts.correct = torch.ones(1)

    text = str(letgo.check(step, calls=19))
    assert text.count("counts.correct") == 1
    assert "cut this" not in text


@pytest.mark.slow
def test_each_step_of_a_deep_path_is_indented_further():
    model = inner = torch.nn.Module()
    for name in "abcdefgh":
        inner.add_module(name, torch.nn.Module())
        inner = getattr(inner, name)
    inner.outputs = []
    del inner
    text = str(letgo.check(lambda: model.a.b.c.d.e.f.g.h.outputs.append(mebibyte()), calls=19))
    indents = [line.index("└─") for line in text.splitlines() if "└─" in line]
    assert len(indents) > 10
    assert indents == sorted(set(indents))


def test_the_line_in_the_library_that_stores_a_loop_follows_its_caller(library):
    def step():
        library["Model"](mebibyte())

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert [culprit.source for culprit in finding.culprits] == ['library["Model"](mebibyte())', "self.model = model"]


class Inheritor(torch.nn.Module):
    pass


class Backbone:
    def __init__(self):
        self.model = mebibyte()


def test_a_store_to_self_in_another_class_is_no_guess():
    card = Inheritor()
    card.backbone = Backbone()
    setattr(card, "model", card.forward)  # noqa: B010 (as if by a base class in another file)
    weights = weakref.ref(card.backbone.model)
    with collector_off():
        del card
        (finding,) = letgo.why(weights).findings
    assert finding.kind == "cycle"
    assert "Backbone.__init__" not in [culprit.function for culprit in finding.culprits]


def test_slices_of_one_storage_are_freed_with_it():
    """safetensors loads a file as one storage, and each tensor as a slice of it."""

    def step():
        whole, model = torch.UntypedStorage(2 * MIB), Backbone()
        model.model = [torch.empty(0, dtype=torch.uint8).set_(whole[at : at + MIB]) for at in (0, MIB)]
        model.itself = model

    (finding,) = errors_of(letgo.check(step, calls=19))
    assert finding.bytes_per_call == 2 * MIB
    assert finding.bytes_freed_by_cut == finding.bytes_held
