"""Advice that fits the holder and does no harm, and the line that made the link."""

import ctypes
import functools
import itertools
import types

import numpy as np
import pytest
import torch
from support import MIB, culprit_source, errors_of

import letgo

pytestmark = pytest.mark.usefixtures("small_heap")


def tensor(size=MIB):
    return torch.empty(size, dtype=torch.uint8)


def leaks(function):
    return errors_of(letgo.check(function, calls=19))


@pytest.mark.slow
def test_lists_whose_names_differ_by_a_digit_are_two_findings_and_the_first_keeps_its_fingerprint():
    class Probe:
        def __init__(self):
            self.feats1, self.feats2 = [], []

    def both(probe):
        probe.feats1.append(tensor())
        probe.feats2.append(tensor(2 * MIB))

    second, first = leaks(functools.partial(both, Probe()))
    assert (first.bytes_per_call, second.bytes_per_call) == (MIB, 2 * MIB)
    assert "feats1" in culprit_source(first) and "feats2" in culprit_source(second)
    (alone,) = leaks(functools.partial(lambda probe: probe.feats2.append(tensor()), Probe()))
    assert alone.fingerprint == first.fingerprint != second.fingerprint


@pytest.mark.slow
def test_graphs_that_backward_may_need_are_not_simply_to_be_detached():
    weight, waiting, walked = torch.ones(MIB // 4, requires_grad=True), [], []

    def after_backward():
        walked.append(weight.exp().sum())
        walked[-1].backward()

    assert "would change the gradients" in leaks(lambda: waiting.append(weight.exp().sum()))[0].fix
    assert leaks(after_backward)[0].fix.startswith("Keep `.detach()`")


def test_a_step_in_progress_is_not_told_to_drop_its_graph_or_its_model():
    job = types.SimpleNamespace()
    with letgo.scope() as block:
        job.model = torch.nn.Linear(1024, 1024)
        job.loss = job.model(torch.ones(512, 1024)).tanh().sum()
    fixes = {finding.cut_name: finding.fix for finding in block.report.findings}
    assert fixes["model"].startswith("None while the model is in use")
    assert fixes["loss"].startswith("None if `backward()` is still to come")


def test_a_full_cache_is_forecast_at_its_size_though_a_variable_has_one_of_its_results():
    load = functools.lru_cache(maxsize=4)(lambda name: torch.nn.Linear(512, 512, bias=False))
    captures = [letgo.capture()]
    for name in "abcd":
        current = load(name)
        captures.append(letgo.capture())
    cache = letgo.analyze(*captures).findings[0]
    assert f"level off at {cache.bytes_held / MIB:.1f} MiB" in " ".join(cache.details), current
    assert cache.fix.startswith("Lower its `maxsize`")


def test_a_chain_that_grows_at_its_tail_is_blamed_on_the_link():
    class Step:
        following = None

    def extend(chain):
        step = Step()
        step.data = tensor()
        chain.tail.following = step
        chain.tail = step

    chain = types.SimpleNamespace(head=Step())
    chain.tail = chain.head
    finding = leaks(lambda: extend(chain))[0]
    assert culprit_source(finding) == "chain.tail.following = step"
    assert "`following`" in finding.fix


@pytest.mark.slow
def test_two_buffers_that_chain_one_graph_are_one_finding_of_the_size_that_malloc_shows():
    layers = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(30)))
    running = types.SimpleNamespace(mean=torch.zeros(2), spread=torch.zeros(2))

    def step():
        output = layers(torch.ones(4, 2))
        running.mean.add_(output.mean(0))
        running.spread.add_(output.amax(0))
        output.sum().backward()

    (finding,) = leaks(step)
    assert 60 * 600 < finding.bytes_per_call < 66 * 1000


def test_a_reference_that_c_code_leaks_to_an_array_is_blamed_on_the_call():
    def step():
        labels = np.ones(MIB, np.uint8)
        ctypes.pythonapi.Py_IncRef(ctypes.c_void_p(id(labels)))

    assert "Py_IncRef" in culprit_source(leaks(step)[0])


def test_an_array_that_each_call_replaces_is_not_blamed_for_a_leak_of_its_size():
    malloc, state = ctypes.CDLL(None).malloc, {}

    def step():
        batch = np.ones(MIB, np.uint8)
        state["last"] = batch
        malloc(MIB)

    assert not any("state" in culprit.source for culprit in leaks(step)[0].culprits)


def test_itertools_cycle_is_to_be_replaced_by_a_generator():
    batches = itertools.cycle(iter(tensor, None))
    assert "yield from" in leaks(lambda: next(batches))[0].fix


def test_the_json_has_the_number_of_calls():
    assert letgo.check(tensor, calls=19).to_dict()["steps"] == 19
