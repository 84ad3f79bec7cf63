"""A capture and its reports have names in them, and never the program's data."""

import collections
import contextvars
import dataclasses
import importlib
import json
import os
import secrets
import struct
import sys
import threading
import types
import zlib

import pytest
from support import culprit_source, errors_of, run_letgo, run_python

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


def a_name():
    """One that no code has."""
    return "".join(secrets.choice("bcdfghjklmnpqrstvwxz") for _ in range(9))


def compiled(source, file="<string>", **namespace):
    exec(compile(source, file, "exec"), namespace)
    return namespace


def in_slot(name, held):
    holder = type("Slotted", (), {"__slots__": (name,)})()
    setattr(holder, name, held)
    return holder


def in_context(name, held):
    context = contextvars.Context()
    context.run(contextvars.ContextVar(name).set, held)
    return context


def in_module(name, held):
    module = types.ModuleType(name)
    module.held = held
    return module


def renamed(name, held):
    def function():
        return held

    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    return function


def in_record(name, held):
    numpy = pytest.importorskip("numpy")
    return numpy.frombuffer(held, dtype=[(name, "u1")])


def in_module_dict(name, held):
    torch = pytest.importorskip("torch")
    return torch.nn.ModuleDict({name: torch.nn.ParameterDict({name: held})})


PLACES = {
    "attribute": lambda name, held: Holder(**{name: held}),
    "namespace": lambda name, held: types.SimpleNamespace(**{name: held}),
    "key": lambda name, held: {name: held, f"loss.{name}": held, f"{name}_loss": held},
    "field": lambda name, held: collections.namedtuple("Row", [name])(held),
    "dataclass": lambda name, held: dataclasses.make_dataclass(name, [name])(held),
    "class": lambda name, held: type(name, (Holder,), {"__module__": name})(held=held),
    "class attribute": lambda name, held: type("Table", (), {name: held}),
    "metaclass": lambda name, held: type(name, (type,), {})("Table", (), {"held": held}),
    "function": lambda name, held: compiled(f"def {name}({name}=held): pass", held=held)[name],
    "local": lambda name, held: compiled(f"def {name}({name}): yield")[name](held),
    "file": lambda name, held: compiled("def rule(): pass", f"<rule {name}>", held=held)["rule"],
    "globals": lambda name, held: compiled("def rule(): pass", __name__=name, **{name: held})["rule"],
    **{place.__name__: place for place in (in_slot, in_context, in_module, renamed, in_record, in_module_dict)},
}


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_no_name_that_was_made_from_data(tmp_path, place):
    pytest.importorskip("jinja2")
    name = a_name()
    shared = PLACES[place](name, bytearray(4 * SIZE))
    said = everything_said(tmp_path, letgo.capture())
    assert shared is not None and "shared" in said
    assert name not in said


def test_no_global_that_was_made_from_data(tmp_path, monkeypatch):
    pytest.importorskip("jinja2")
    name = a_name()
    for module in sys.modules[__name__], collections:
        monkeypatch.setattr(module, name, bytearray(SIZE), raising=False)
    assert name not in everything_said(tmp_path, letgo.capture())


@pytest.mark.parametrize("form", ["{}", "MRN_{}", "user{}", "layers.{}.weight"])
def test_no_number_that_may_identify_someone(tmp_path, form):
    pytest.importorskip("jinja2")
    number = 10**9 + secrets.randbelow(10**9)
    name = form.format(number)
    shared = [{number: bytearray(SIZE)}, {name: bytearray(SIZE)}, Holder(**{name: bytearray(SIZE)})]
    said = everything_said(tmp_path, letgo.capture(), letgo.why(shared[0][number]))
    assert str(number) not in said


def names_in(capture):
    return {edge.name for edge in capture.graph.edges} | {node.label.type for node in capture.graph.nodes}


def test_names_that_code_puts_together_are_kept():
    torch = pytest.importorskip("torch")
    model = torch.nn.Module()
    model.layers = torch.nn.ModuleList(torch.nn.Linear(256, 256) for _ in range(4))
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    torch.nn.utils.parametrize.register_parametrization(model.layers[1], "bias", torch.nn.Tanh())
    logs = {f"{split}_{metric}": bytearray(SIZE) for split in ("wobbly", "steady") for metric in ("loss",)}
    stages = Holder(**{f"stage{number}": bytearray(SIZE) for number in (7, 12)})
    loss = model.layers[3](torch.ones(256)).cumsum(0)
    made = {"Parametrized" + type(model.layers[0]).__name__, type(loss.grad_fn).__name__}
    assert {*state, *logs, *vars(stages), *made, "3"} <= names_in(letgo.capture())
    assert "model.layers[3].weight" in [finding.expression for finding in letgo.why(model.layers[3].weight).findings]


def test_names_of_code_that_has_run_and_gone_are_kept(tmp_path, monkeypatch):
    names = module, variable, kind, attribute, key = [a_name() for _ in range(5)]
    source = f"class {kind}: pass\n{variable} = {kind}()\n{variable}.{attribute} = {{'{key}': bytearray({SIZE})}}\n"
    (tmp_path / f"{module}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, module, importlib.import_module(module))
    assert set(names[1:]) <= names_in(letgo.capture())


def test_a_librarys_globals_classes_and_constants_are_kept(tmp_path, monkeypatch):
    names = module, variable, kind, key = [a_name() for _ in range(4)]
    source = f"KEY = '{key}'\nclass {kind}(dict): pass\n{variable} = {kind}({{KEY: bytearray({SIZE})}})\ndef f(): pass"
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / f"{module}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setitem(sys.modules, module, importlib.import_module(module))
    assert set(names[1:]) <= names_in(letgo.capture())


def test_code_that_is_loaded_later_renames_nothing():
    name = a_name()
    shared = Holder(**{name: bytearray(SIZE)})
    assert name not in names_in(letgo.capture())
    later = compiled(f"def read(holder): return holder.{name}", "later.py")
    other = {a_name(): bytearray(SIZE)}
    assert later["read"](shared) and other and name not in names_in(letgo.capture())
    with letgo.scope():  # a new series of captures
        assert name in names_in(letgo.capture())


@pytest.mark.slow
def test_a_leak_under_hidden_names_has_its_line_and_one_fingerprint():
    table, context, kept = types.SimpleNamespace(), contextvars.Context(), []

    def attributes():
        setattr(table, a_name(), bytearray(SIZE))

    def loops():
        knot = type(a_name(), (Holder,), {})(held=bytearray(SIZE))
        setattr(knot, a_name(), knot)

    def variables():
        contextvars.ContextVar(a_name()).set(bytearray(SIZE))

    def generated():
        compiled(f"def {name}(): kept.append(bytearray({SIZE}))", kept=kept)[name]()

    name = a_name()
    for leak, line in (attributes, "setattr(table"), (loops, "setattr(knot"), (variables, "contextvars.Context"):
        [first], [second] = (errors_of(context.run(letgo.check, leak)) for _ in range(2))
        assert culprit_source(first).startswith(line)
        assert first.fingerprint == second.fingerprint
    assert name not in str(letgo.check(generated))


JOB = """
import letgo, sys, types
visits = types.SimpleNamespace(**{sys.argv[1]: []})
globals()[sys.argv[1]] = bytearray(1 << 20)
for _ in range(60):
    getattr(visits, sys.argv[1]).append(bytearray(4 << 20))
    letgo.step()
"""


@pytest.mark.parametrize("program", [["job.py"], ["-c", JOB]], ids=["file", "command"])
def test_a_job_says_no_data_in_its_captures_or_on_stderr(tmp_path, program):
    name = a_name()
    (tmp_path / "job.py").write_text(JOB)
    done = run_letgo("run", "--folder", "captures", *program, name, cwd=tmp_path)
    files = [file.read_bytes().partition(b"\n")[2] for file in (tmp_path / "captures").rglob("*.letgo")]
    assert files and "LEAK" in done.stderr and "visits" in done.stderr
    assert "getattr(visits, sys.argv[1]).append" in done.stderr or program[0] == "-c"
    assert name not in done.stderr + "".join(zlib.decompress(data, 31).decode() for data in files)


def test_names_that_were_typed_at_a_prompt_are_kept():
    lines = "import letgo\nclass Zork: pass\n\nquux = Zork()\ndef fill(): quux.blorb = bytearray(1 << 20)\n\nfill()\n"
    said = run_python("-i", input=f"{lines}print(letgo.why(quux.blorb))\n").stdout
    assert "quux.blorb" in said and "Zork" in said
