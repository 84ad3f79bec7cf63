"""`why` and `scope` in a real IPython shell. Each fix that they give is carried out."""

import json
import re

import pytest
from support import run_python

SHELL = r"""
import json, re
from IPython.core.interactiveshell import InteractiveShell
shell, answers = InteractiveShell.instance(), {}
def cells(*sources):
    for source in sources:
        shell.run_cell(source, store_history=True)
def ask(name):
    cells("answer = letgo.why(ref).to_dict()['findings']")
    answers[name] = shell.user_ns["answer"]
def mend(name):
    cells(*re.findall("`(.*?)`", answers[name][0]["fix"].replace("NAME", "_3")))
    answers[name + " freed"] = shell.user_ns["ref"]() is None

cells("import gc, weakref, letgo, numpy; gc.disable()", "x = numpy.ones(1 << 17); ref = weakref.ref(x)")
cells("x")
ask("variable")
cells("del x")
ask("output")
mend("output")
cells("def fail():\n    global ref\n    big = numpy.ones(1 << 18); ref = weakref.ref(big); 1 / 0", "fail()")
ask("traceback")
mend("traceback")
cells("fail()", "1 / 0", "pass")
ask("earlier")
mend("earlier")
cells("block = letgo.scope(); block.__enter__();", "numpy.ones(1 << 17)", "numpy.ones(1 << 17)", "fail()", "fail()")
cells("block.__exit__(None, None, None)")
answers["scope"] = shell.user_ns["block"].report.to_dict()
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    done = run_python("-c", SHELL, env={"IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("name", "words"), [("output", "`Out`, `_`"), ("traceback", "the last error"), ("earlier", "an earlier cell")]
)
def test_why_names_the_shells_keeper_once_and_its_fix_works(answers, name, words):
    (finding,) = answers[name]
    assert words in finding["summary"] and finding["culprits"] == [] and answers[f"{name} freed"]


def test_the_users_own_variable_stays_a_finding_of_its_own(answers):
    variable, history = sorted(finding["summary"] for finding in answers["variable"])
    assert re.search(r"kept by `(__main__\.)?x`", variable) and "`Out`" in history


def test_scope_adds_up_the_results_and_does_not_fail_on_the_shells_cycles(answers):
    sizes = {
        finding["summary"].partition("kept by ")[2]: finding["bytes_held"] for finding in answers["scope"]["findings"]
    }
    assert answers["scope"]["verdict"] == "pass" and len(sizes) == 3 and set(sizes.values()) == {2 << 20}


def test_a_scripts_underscore_is_a_variable(tmp_path):
    (tmp_path / "plain.py").write_text("import letgo, numpy\n_ = numpy.ones(9)\nprint(letgo.why(_))")
    assert "kept by `_`\n" in run_python(tmp_path / "plain.py").stdout
