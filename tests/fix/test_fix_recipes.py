"""Each edit as it is written, and each near miss in which another path needs what the edit would take."""

import difflib
import textwrap

import pytest

from letgo._fix.leads import Lead
from letgo._fix.project import Project
from letgo._fix.recipes import proposals_for
from letgo._model.peak import Edit, Extent
from letgo._model.report import Culprit, Link

HERE = "  # here"


def leak(pattern, *links, kind="growth"):
    """A link is `holder via name`, with a `!` if it is the cut."""

    def lead(file, line, column):
        fields = [[*link.rstrip("!").split(), ""][:3] for link in links]
        made = [Link(*one, "Tensor", link[-1] == "!", file, line) for one, link in zip(fields, links, strict=True)]
        culprits = (Culprit(file, line, "", "observed"),)
        return Lead(kind, "error", "cpu", "", 1, pattern=pattern, culprits=culprits, links=tuple(made))

    return lead


def peak(action, *names, position="after"):
    def lead(file, line, column):
        edit = Edit(action, file, "", position, Extent(line, column, line, 0), names)
        return Lead("peak", "note", "cpu", "", 1, culprits=(Culprit(file, line, "", "observed"),), edits=(edit,))

    return lead


def proposals(folder, source, lead, is_whole=True, **others):
    for name, text in others.items():
        (folder / f"{name}.py").write_text(text)
    lines = textwrap.dedent(source).lstrip("\n").splitlines()
    number, line = next((number, line) for number, line in enumerate(lines, 1) if HERE in line)
    (file := folder / "train.py").write_text("".join(f"{line.removesuffix(HERE)}\n" for line in lines))
    project = Project(folder, is_whole)
    found = proposals_for(lead(str(file), number, len(line) - len(line.lstrip())), project)
    return [one for one in found if not isinstance(one, str)], project


def objection(*arguments, **options):
    return proposals(*arguments, **options)[0][0].objection


def added_by(proposal, project):
    [change] = proposal.applied_to(project).changes()
    return [line[2:].strip() for line in difflib.ndiff(change.source.lines, change.lines) if line[0] == "+"]


GRAPH, VIEW = leak("graph"), leak("view", "list item!", "Tensor storage")
TRACEBACK, HOOK, FIGURE = leak("traceback"), leak("hook"), leak("table", "Gcf attribute figs", "dict value!")
FIELD = leak("sequence", "list item!", "dict value logits")
NO_GRAD, ZERO_GRAD = peak("no_grad", position="around"), peak("zero_grad", "optimizer")

# A program, its finding, the lines that the edit adds, and text at MORE that makes the edit unsafe.
CASES = {
    "del": (
        """
        for batch in loader:
            outputs = model(batch)
            loss = outputs.loss  # here
            MORE
        """,
        peak("delete", "outputs"),
        ["del outputs"],
        [
            "if verbose: print(outputs)",
            "hooks.append(lambda: outputs)",
            "print(locals())",
            "pass\nprint(outputs)",
            "if verbose: print(vars())",
            "if verbose:\n        def show(last=outputs): print(last)",
            "if rare: dump()\ndef dump(): print(globals())",
        ],
    ),
    "del of a global that a function reads": (
        """
        def resume():
            model.load_state_dict(checkpoint)
        checkpoint = load()
        resume()  # here
        MORE
        """,
        peak("drop", "checkpoint"),
        ["checkpoint = None"],
        ["if diverged: resume()", "atexit.register(resume)"],
    ),
    "a name that may be unbound": (
        """
        if warm:
            start = load()
        first = start if warm else 0  # here
        """,
        peak("delete", "start"),
        ["start = None"],
        [],
    ),
    "a part of a variable": (
        """
        checkpoint = load()
        model.load_state_dict(checkpoint["model"])  # here
        print(checkpoint["step"])
        MORE
        """,
        peak("drop", 'checkpoint["model"]'),
        ['checkpoint["model"] = None'],
        ["if again: save(checkpoint)", "if again: use(checkpoint[key])"],
    ),
    "a sum": (
        """
        for batch in loader:
            loss = model(batch)
            total = 0.9 * total + 0.1 * loss  # here
        print(total.item())
        MORE
        """,
        GRAPH,
        ["total = 0.9 * total + (0.1 * loss).detach()"],
        [
            "if tune: (total / n).backward()",
            "if tune: torch.autograd.grad(total, weights)",
            "if tune: torch.autograd.grad(outputs=total, inputs=weights)",
            "from torch.autograd import grad as slope\nif tune: slope(total, weights)",
            "def tune(*terms): sum(terms).backward()\nif rare: tune(total)",
        ],
    ),
    "a sum that is returned": (
        """
        def epoch(model):
            for batch in loader:
                losses.append({"loss": model(batch), "step": 1})  # here
            return losses
        result = epoch(model)
        MORE
        """,
        leak("graph", "list item!", "dict value loss"),
        ['losses.append({"loss": model(batch).detach(), "step": 1})'],
        ['if tune: result[0]["loss"].backward()'],
    ),
    "a meter that also takes numbers": (
        """
        class Meter:
            def update(self, value, n=1):
                self.total += value * n  # here
        loss = model(batch)
        times.update(0.5)
        losses.update(loss)
        """,
        GRAPH,
        ["losses.update(loss.detach())"],
        [],
    ),
    "a value that may be a number": (
        """
        extra = penalty(model)
        MORE
        total += extra  # here
        """,
        GRAPH,
        ["total += extra.detach()"],
        ["if plain: extra = 0"],
    ),
    "no_grad on a line whose names training shares": (
        """
        import torch as th
        for epoch in epochs:
            batch = load()
            out = model(batch)
            out.backward()
            out = model(batch)  # here
            print(out.argmax())
            MORE
        """,
        NO_GRAD,
        ["with th.no_grad():", "out = model(batch)"],
        [
            "if adapt: entropy(out).backward()",
            "if adapt: out.sample.sum().backward()",
            "if adapt: out.latent_dist.sample().sum().backward()",
        ],
    ),
    "no_grad on a call that its constant keeps from training": (
        """
        import os
        def run(model, train=True):
            loss = model()
            if train:
                loss.backward()
            MORE
        run(load(), train=False)  # here
        """,
        NO_GRAD,
        ["import torch", "with torch.no_grad():", "run(load(), train=False)"],
        ["if options.adapt: loss.backward()"],
    ),
    "no_grad on a function": (
        """
        import torch
        class Job:
            @staticmethod
            def score(model):  # here
                return model().mean()
        value = Job.score(model)
        MORE
        """,
        peak("no_grad", position="decorate"),
        ["@torch.no_grad()"],
        ["if tune: value.backward()"],
    ),
    "a line for training and evaluation": (
        """
        import torch
        def run(model, phase):
            loss = model()  # here
            if phase == "train":
                loss.backward()
        """,
        peak("grad_if_training", position="around"),
        ['with torch.set_grad_enabled(phase == "train"):', "loss = model()"],
        [],
    ),
    "gradients": (
        """
        for batch in loader:
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()  # here
            MORE
        """,
        ZERO_GRAD,
        ["optimizer.zero_grad()"],
        [
            "if rare: log(weight.grad)",
            "if rare: optimizer.step()",
            "if rare: extra().backward()",
            "if rare: report()\ndef report(): norms()\ndef norms(): print(weight.grad)",
            "if rare: more()\ndef more(): extra().backward()",
            "if rare: optimizer.zero_grad(set_to_none=False)",
        ],
    ),
    "a view": (
        """
        for batch in loader:
            hidden = model(batch)
            rows.append(hidden[0])  # here
            MORE
        """,
        VIEW,
        ["rows.append(hidden[0].clone())"],
        [
            "if scale: hidden.mul_(2)",
            "if scale: hidden[0] = 0",
            "if scale: rows[-1] += 1",
            "if scale: hidden.data.mul_(2)",
            "if scale: numpy.copyto(hidden, 0)",
            "if scale: relu(hidden, inplace=True)",
            "for row in rows if scale else (): row *= 2",
            "top = hidden[:2]\n    if scale: top *= 2",
            "if scale: double(hidden)\ndef double(values): values *= 2",
        ],
    ),
    "a view of an array": (
        "rows.append(pixels[0])  # here",
        leak("view", "list item!", "ndarray field base"),
        ["rows.append(pixels[0].copy())"],
        [],
    ),
    "an unread field": (
        """
        def work():
            return {"loss": 1, "logits": logits.detach()}
        results = []
        for batch in loader:
            results.append(work())  # here
        print(len(results), sum(result["loss"] for result in results))
        MORE
        """,
        FIELD,
        ['return {"loss": 1}'],
        [
            'if dump: print(results[0]["logits"])',
            "if dump: save(results)",
            "if dump: print([one[key] for one in results])",
            "if dump: print(list(results[0].values()))",
            "def later(): return results",
        ],
    ),
    "no_grad on a call that stores": (
        """
        import torch
        losses = []
        def collect(batch):
            losses.append(model(batch))
        collect(load())  # here
        MORE
        """,
        NO_GRAD,
        ["with torch.no_grad():", "collect(load())"],
        ["if tune: sum(losses).backward()"],
    ),
    "a part of a variable that has another name": (
        """
        checkpoint = load()
        MORE
        model.load_state_dict(checkpoint["model"])  # here
        if diverged: resume(best)
        """,
        peak("drop", 'checkpoint["model"]'),
        ['checkpoint["model"] = None'],
        ["best = checkpoint", "best.append((1, checkpoint))"],
    ),
    "a view of an attribute": (
        """
        class Job:
            def step(self):
                self.rows.append(self.hidden[0])  # here
            def reset(self):
                MORE
        """,
        VIEW,
        ["self.rows.append(self.hidden[0].clone())"],
        ["self.hidden.zero_()", "self.rows[0] *= 2"],
    ),
    "an attribute of which only the end is read": (
        """
        class Job:
            def __init__(self):
                self.states = []
            def step(self):
                self.states.append(step(self.states[-1]))  # here
        MORE
        """,
        leak("sequence", "list item!"),
        ["del self.states[:-1]"],
        ["if save: pickle.dump(job, file)", 'if save: print(getattr(job, "states"))'],
    ),
    "an unread entry of a tuple": (
        """
        results = []
        results.append((loss, logits))  # here
        print([loss for loss, _ in results])
        MORE
        """,
        leak("sequence", "list item!", "tuple item 1"),
        ["results.append((loss, None))"],
        ["if dump: print(results[0][-1])", "for _, more in results: print(more)"],
    ),
    "an unread attribute": (
        """
        class Block(Module):
            def forward(self, x):
                self.scores = x  # here
                return x
        MORE
        """,
        leak("slot", "Block attribute scores!"),
        [],
        ["if plot: show(block.scores)", 'if plot: show(getattr(block, "scores"))', "if plot: show(vars(block))"],
    ),
    "a list of which only the end is read": (
        """
        states = []
        states.append(step(states[-2:]))  # here
        MORE
        """,
        leak("sequence", "list item!"),
        ["del states[:-2]"],
        ["if report: print(len(states))", "if report: print(globals())"],
    ),
    "a traceback": (
        """
        try:
            work()
        except ValueError as error:
            failures.append(error)  # here
        MORE
        """,
        TRACEBACK,
        ["failures.append(error.with_traceback(None))"],
        ["if strict: raise failures[0]", "if verbose: traceback.print_exception(failures[0])"],
    ),
    "a frame": (
        """
        import inspect
        def where():
            frame = inspect.currentframe()  # here
            return frame.f_back.f_lineno
        """,
        leak("own_frame", "frame local frame!", kind="cycle"),
        ["return inspect.currentframe().f_back.f_lineno"],
        [],
    ),
    "a recursive closure": (
        """
        def flatten(tree):
            def visit(node):  # here
                visit(node.child)
            visit(tree)
            MORE
        """,
        leak("recursive_closure", "function closure visit!", kind="cycle"),
        ["visit = None"],
        ["if lazy: return visit"],
    ),
    "a hook": (
        """
        def probe(batch):
            layer.register_forward_hook(record)  # here
            loss = model(batch)
            return loss
        """,
        HOOK,
        ["handle = layer.register_forward_hook(record)", "handle.remove()"],
        [],
    ),
    "a hook for each layer": (
        """
        def probe(batch):
            for layer in layers:
                layer.register_forward_hook(record)  # here
            model(batch)
        """,
        HOOK,
        [
            "handles = []",
            "handles.append(layer.register_forward_hook(record))",
            "for handle in handles:",
            "handle.remove()",
        ],
        [],
    ),
    "a figure": (
        """
        import matplotlib.pyplot as plt
        for step in steps:
            figure, axes = plt.subplots()
            axes.imshow(picture)  # here
            figure.savefig(name)
            train()
        MORE
        """,
        FIGURE,
        ["plt.close(figure)"],
        ["if interactive: plt.show()"],
    ),
    "a cycle through a local": (
        """
        def run():
            loader = Loader()
            loader.rows = loader.read()  # here
            next(loader.rows)
            MORE
        """,
        leak("own_part", "Loader attribute rows!", kind="cycle"),
        ["del loader.rows"],
        ["if share: queue.put(loader)", "return loader"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_edit_is_as_a_person_would_write_it(name, tmp_path):
    source, lead, added, _ = CASES[name]
    found, project = proposals(tmp_path, source.replace("MORE", "pass"), lead)
    assert added_by(next(one for one in found if not one.objection), project) == added


@pytest.mark.parametrize(("name", "more"), [(name, more) for name, case in CASES.items() for more in case[3]])
def test_an_edit_that_another_path_would_notice_is_never_run(name, more, tmp_path):
    source, lead, _, _ = CASES[name]

    found, _ = proposals(tmp_path, textwrap.dedent(source).replace("MORE", more), lead)
    assert {one.action for one in found if not one.objection} <= {"clear_frames"}  # which leaves a traceback's text


def test_a_reader_in_another_file_counts(tmp_path):
    source, lead = "state = load()\nprint(state)  # here", peak("delete", "state")
    assert not objection(tmp_path, source, lead, other="state = 1\nprint(state)")
    for reader in "from train import state\nprint(state)", "import train\ndef show(): print(train.state)":
        assert "in other.py may read" in objection(tmp_path, source, lead, other=reader)


@pytest.mark.parametrize(
    "others",
    [
        {"other": "from train import state as last\ndef show(): print(last)"},
        {"other": "def show():\n    from train import state\n    print(state)"},
        {"api": "from train import state", "other": "from api import state\nprint(state)"},
        {"api": "from train import *", "other": "import api\nprint(api.state)"},
        {"other": "import package\nprint(package.train.state)"},
    ],
)
def test_a_reader_counts_however_it_imports(others, tmp_path):
    source, lead = "state = load()\nprint(state)  # here", peak("delete", "state")
    assert "in other.py may read" in objection(tmp_path, source, lead, **others)


def test_a_backward_pass_counts_under_another_name(tmp_path):
    source = "from other import tune as adapt\nloss = model()\ntotal += loss  # here\nif rare: adapt(total)"
    assert "value.backward()" in objection(tmp_path, source, GRAPH, other="def tune(value): value.backward()")


def safe_edits(*arguments, **others):
    found, project = proposals(*arguments, **others)
    return [added_by(one, project) for one in found if not one.objection and one.action != "clear_frames"]


@pytest.mark.parametrize(
    ("name", "harmless", "reader"),
    [
        ("an unread attribute", "print(vars(args), getattr(train, name))", "print(vars(block))"),
        ("an unread attribute", "torch.save(block.state_dict(), path)", "pickle.dump(block, file)"),
        ("an unread attribute", "torch.save({'weights': block.state_dict()}, path)", "torch.save(block, path)"),
        ("a traceback", "print(train.failures)", "raise train.failures[0]"),
        ("a traceback", "raise ValueError(1)", "traceback.print_exception(train.failures[0])"),
    ],
)
def test_a_file_that_imports_it_may_look_inside(name, harmless, reader, tmp_path):
    source, lead = CASES[name][0].replace("MORE", "pass"), CASES[name][1]
    head = "import train\nargs = parser.parse_args()\n"
    assert safe_edits(tmp_path, source, lead, other=head + harmless)
    assert not safe_edits(tmp_path, source, lead, other=head + reader)


@pytest.mark.parametrize(
    "source",
    [
        "seen = set()\nseen.add(batch)  # here\nif report: print(len(seen))",
        "rows = shown = []\nrows.append(batch)  # here\nif report: print(shown)",
        "kept = []\n@app.get('/')\ndef answer(): return {'id': 1, 'logits': batch}\nkept.append(answer())  # here",
    ],
)
def test_a_value_that_is_seen_in_another_way_is_kept(source, tmp_path):
    assert safe_edits(tmp_path, source, FIELD) in ([], [["answer()"]])


def test_an_attribute_that_is_deleted_later_stays_bound(tmp_path):
    source = CASES["an unread attribute"][0].replace("MORE", "if rare: del block.scores")
    assert safe_edits(tmp_path, source, CASES["an unread attribute"][1]) == [["self.scores = None"]]


def test_a_list_of_a_library_is_not_trimmed(tmp_path):
    source = "trainer.log_history.append(row)  # here\nprint(trainer.log_history[-1])"
    assert not safe_edits(tmp_path, source, FIELD)


@pytest.mark.parametrize(
    "rest", ["print('guarded')", "logger.info('guarded')", "return model.to(device)", "model(batch)\n    return handle"]
)
def test_a_hook_that_is_meant_for_the_caller_stays(rest, tmp_path):
    source = f"def guard(model):\n    handle = model.register_forward_hook(stop_at_nan)  # here\n    {rest}"
    assert objection(tmp_path, source, HOOK)


def test_a_run_that_is_cut_short_cannot_vouch_for_a_later_backward_pass(tmp_path):
    source = "loss = model()\ntotal += loss  # here\ntotal.backward()"
    assert not objection(tmp_path, source, GRAPH)
    assert "total.backward()" in objection(tmp_path, source, GRAPH, is_whole=False)


def test_gradients_that_accumulate_over_steps_are_not_cleared(tmp_path):
    source = (
        "for batch in loader:\n    if rare: optimizer.zero_grad()\n    f().backward()\n    optimizer.step()  # here"
    )
    assert "may add to gradients" in objection(tmp_path, source, ZERO_GRAD)


@pytest.mark.parametrize(
    ("head", "encoding", "newline", "indent"),
    [("", "utf-8-sig", "\r\n", "\t"), ("# coding: latin-1\n", "latin-1", "\n", "  ")],
)
def test_the_file_keeps_its_encoding_line_ends_and_comments(head, encoding, newline, indent, tmp_path):
    def saved(*lines):
        return (head + "\n".join(lines)).replace("\n", newline).replace(">", indent).encode(encoding)

    (file := tmp_path / "train.py").write_bytes(saved("import torch", "for é in x:", ">é = f(é)  # été", ">print(1)"))
    project = Project(tmp_path)
    proposal = next(proposals_for(NO_GRAD(str(file), 3 + bool(head), len(indent)), project))
    [change] = proposal.applied_to(project).changes()
    assert change.data == saved(
        "import torch", "for é in x:", ">with torch.no_grad():", ">>é = f(é)  # été", ">print(1)"
    )
