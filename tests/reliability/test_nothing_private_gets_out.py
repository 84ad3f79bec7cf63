"""A capture and its reports have names in them, and never the program's data."""

import collections
import contextvars
import json
import os
import secrets
import struct
import sys
import threading
import types
import zlib

import pytest

import letgo

SIZE = 1 << 20


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return repr(vars(self))


def everything_said(tmp_path, capture, *reports):
    letgo.save(capture, tmp_path / "one.letgo")
    said = [zlib.decompress((tmp_path / "one.letgo").read_bytes().partition(b"\n")[2], 31).decode()]
    for report in (letgo.analyze(capture), *reports):
        said += [str(report), json.dumps(report.to_dict()), report._repr_html_()]
    return "\n".join(said)


def beside_a_buffer(text):
    """The string in every place that a value can be, each on the way to a buffer of its own."""

    def generate(value, held):
        yield

    def held():
        return bytearray(text.encode() * (SIZE // len(text)))

    context = contextvars.Context()
    context.run(contextvars.ContextVar("request", default=text).set, (text, held()))
    return [
        Holder(value=text, held=held()),
        {"value": text, "held": held()},
        {"__name__": text, "held": held()},
        {(text, 1): held(), text.encode(): held()},
        collections.deque([text, held()]),
        (lambda value, kept: lambda default=text: (value, kept))(text, held()),
        generate(text, held()),
        KeyError(text, held()),
        threading.Thread(name=text, args=(held(),)),
        type("Documented", (), {"__doc__": text, "held": held()}),
        types.SimpleNamespace(large=text * (SIZE // len(text)), raw=bytes(held())),
        context,
    ]


def test_no_string_value_or_environment_value(tmp_path, monkeypatch):
    pytest.importorskip("jinja2")
    text, variable, argument = (f"{word}{secrets.choice('xyz')}" for word in ("swordfish", "opensesame", "marmalade"))
    for name in ("API_TOKEN", "RANK", "WORLD_SIZE", "SLURM_PROCID", "PYTORCH_CUDA_ALLOC_CONF_NOTE"):
        monkeypatch.setenv(name, variable)
    monkeypatch.setattr(sys, "argv", ["train.py", argument])
    shared = Holder(places=beside_a_buffer(text), settings=dict(os.environ, held=bytearray(SIZE)), name=text)
    kept = []

    def leak():
        kept.append(loop := Holder(value=text, held=bytearray(SIZE)))
        loop = Holder(value=text, held=bytearray(SIZE))
        loop.me = loop

    said = everything_said(tmp_path, letgo.capture(), letgo.check(leak, calls=4), letgo.why(shared.name))
    assert "shared.places" in said
    assert [secret for secret in (text, variable, argument) if secret in said] == []


@pytest.mark.parametrize(
    "key",
    [
        "Dear diary, today",
        "jane@example.org",
        "https://example.org/?token=abc",
        "/home/jane/notes.txt",
        "hf_AbCdEfGhIjKlMnOpQrStUv",
        "AKIA0A1B2C3D4E5F",
        "4111111111111111",
        "a_key_that_is_much_too_long_to_be_a_name",
    ],
)
def test_no_key_that_is_not_like_a_name(tmp_path, key):
    pytest.importorskip("jinja2")
    table = {key: bytearray(4 * SIZE), "weights": bytearray(4 * SIZE)}
    said = everything_said(tmp_path, letgo.capture(), letgo.why(table[key]))
    assert '"weights"' in said
    assert key not in said


def test_no_element_of_a_tensor_or_array(tmp_path):
    torch, numpy = pytest.importorskip("torch"), pytest.importorskip("numpy")
    number = 7_000_000_000_000 + secrets.randbelow(10**12)
    weight = torch.full((1 << 17,), float(number), dtype=torch.float64, requires_grad=True)
    shared = Holder(
        loss=(weight * weight).sum() * float(number),
        scalar=torch.tensor(number),
        sparse=torch.sparse_coo_tensor([[number]], [number], (2 * number - number % 7,), check_invariants=False),
        array=numpy.full(1 << 17, number),
        objects=numpy.array([number, str(number), None], dtype=object),
    )
    said = everything_said(tmp_path, letgo.capture(), letgo.why(shared.scalar))
    assert "float64[131072]" in said
    forms = str(number), f"{number:,}", f"{number:.4e}", struct.pack("<q", number).hex()
    assert [form for form in forms if form in said] == []
