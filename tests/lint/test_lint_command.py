import codecs
import json
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, run_letgo

from letgo._cli.main import main

LEAK = "import sys\ndef f():\n    frame = sys._getframe()\n"
OTHER = "def f():\n    try: g()\n    except OSError as e: kept = e\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lint(capsys):
    def run(*words):
        status = main(["lint", *(words or ["."]), "--format", "json"])
        return status, json.loads(capsys.readouterr().out)["diagnostics"]

    return run


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def places(found):
    return [(one["file"], one["line"], one["rule"]) for one in found]


def notebook(*cells, **metadata):
    made = [{"cell_type": "markdown", "source": ["# Title\n"]}]
    made += [{"cell_type": "code", "outputs": [], "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": made, "metadata": metadata, "nbformat": 4}, indent=1)


def test_text_and_status_before_and_after_a_fix():
    write("a.py", LEAK)
    done = run_letgo("lint", "a.py")
    assert done.returncode == 1
    assert done.stdout.startswith("a.py:3: LG001 `frame` holds its own frame")
    assert done.stdout.endswith("1 leak pattern in 1 file; 1 fixable with --fix\n")
    done = run_letgo("lint", "--fix", "a.py")
    assert (done.returncode, done.stdout) == (0, "no leak patterns in 1 file; 1 fixed\n")


def test_json_fields(lint):
    write("a.py", LEAK)
    assert list(lint()[1][0]) == ["file", "line", "rule", "message"]


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + f"# é\n{LEAK}".replace("\n", "\r\n").encode(),
        f"# -*- coding: cp1251 -*- я\n{LEAK}x = 'я'".encode("cp1251"),
        f"# coding: shift_jis\r{LEAK}x = '表'".replace("\n", "\r").encode("shift_jis"),
        f"x = '\\d \u2028 \f \x85'\n{LEAK}".encode(),
    ],
)
def test_it_reads_what_python_reads(lint, data):
    write("a.py", data)
    assert places(lint()[1]) == [("a.py", 4, "LG001")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\ndef (:\n", "cannot parse"),
        (b"x = '\xe9'\n", "not valid utf-8"),
        (b"# coding: klingon\n", "klingon"),
        (b"# coding: hex\n", "bad coding line"),
        (b"x = 1\0\n", "null bytes"),
        ("x = 1".encode("utf-16"), "UTF-16"),
        (b"x = " + b"-" * 100_000 + b"1", "too deeply"),
        (lambda: b"#" * (17 << 20), "larger than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_reported_and_the_rest_are_checked(lint, data, cause):
    write("a.py", data() if callable(data) else data)
    assert lint()[0] == 2
    write("b.py", LEAK)
    status, found = lint()
    assert (status, [one["rule"] for one in found]) == (1, ["LG000", "LG001"])
    assert cause in found[0]["message"]


def test_long_generated_code_is_checked(lint):
    branches = "".join(f"    elif n == {n}: return {n}\n" for n in range(500))
    write("a.py", f"{LEAK}    if n: pass\n{branches}    total = {' + '.join(['n'] * 500)}\n")
    assert places(lint()[1]) == [("a.py", 3, "LG001")]


@pytest.mark.parametrize(
    ("comment", "silent"),
    [
        ("# noqa", True),
        ("# noqa: LG001", True),
        ("#NOQA:E501,lg001 on purpose", True),
        ("# type: ignore  # noqa: F841 LG001", True),
        ("# noqa: LG002", False),
        ("# noqa: LG0011", False),
        ("# noqa: something", False),
        ("; text = '# noqa'", False),
    ],
)
def test_noqa(lint, comment, silent):
    write("a.py", f"def f():\n    frame = sys._getframe(\n    )  {comment}\n")
    assert lint()[0] == (0 if silent else 1)


def test_folders_leave_out_environments_and_count_a_file_once(lint):
    for name in ("src/a b.py", ".git/a.py", "env/lib/a.py", "src/a.txt", "script"):
        write(name, LEAK)
    write("env/pyvenv.cfg", "")
    Path("src/loop").symlink_to(".")
    Path("src/gone.py").symlink_to("nowhere")
    assert [one["file"] for one in lint(".", "src/a b.py", "script")[1]] == ["script", "src/a b.py"]
    assert [one["file"] for one in lint("env")[1]] == ["env/lib/a.py"]


@pytest.mark.parametrize(("path", "cause"), [("gone.py", "no such file"), (".", "no Python files")])
def test_nothing_to_check_is_an_error(capsys, path, cause):
    assert main(["lint", path]) == 2
    assert cause in capsys.readouterr().err


def test_a_file_name_cannot_drive_the_terminal(capsys):
    write("a\x1b[2J.py", LEAK)
    main(["lint", "."])
    assert capsys.readouterr().out.startswith("a\\x1b[2J.py:3:")


def test_each_file_has_the_settings_of_its_project(lint):
    write("pyproject.toml", '[tool.letgo.lint]\nignore = ["LG001"]\nexclude = ["vendor/", "*_pb2.py", "a/**/old.py"]')
    write("inner/pyproject.toml", codecs.BOM_UTF8 + b'[tool.letgo.lint]\r\nselect = ["LG001"]\r\n')
    write("a/pyproject.toml", "[tool.other]")
    names = ["a/new.py", "a/old.py", "a/b/old.py", "a/vendor/x.py", "a/x_pb2.py", "inner/x.py"]
    for name in names:
        write(name, LEAK + OTHER)
    assert places(lint()[1]) == places(lint(*names)[1]) == [("a/new.py", 6, "LG002"), ("inner/x.py", 3, "LG001")]
    assert lint("a/old.py") == (0, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.letgo.lint]\nignored = []", "did you mean `ignore`"),
        ('[tool.letgo.lint]\nignore = "LG001"', "list of strings"),
        ('[tool.letgo.lint]\nselect = ["LG099"]', "names no rule: `LG099`"),
        ("[tool.letgo]\nlint = 1", "must be a table"),
        ("[tool]\nletgo = 1", "must be a table"),
        ("\n[tool.letgo", "not valid TOML"),
        ("a =\xa01", "line 1, column 4"),
        (b"\n# \xe9\n", "'utf-8' codec can't decode byte 0xe9"),
        ("a = " + "[" * 5000, "recursion depth"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_settings_name_the_cause(capsys, text, cause):
    write("pyproject.toml", text)
    write("a.py", LEAK)
    assert main(["lint", "a.py"]) == 2
    error = capsys.readouterr().err
    assert "pyproject.toml" in error
    assert cause in error


def test_notebook_cells_share_imports_and_may_use_magics(lint):
    text = notebook(
        "%load_ext autoreload\n!pip install \\\n  it's(\npip install torch\nfrom sys import _getframe as here",
        "%%bash\nfor x in *; do echo; done",
        "def broken(:",
        "%%time\nfiles = !ls\nx = (1\n% 2)\ndef f():\n    %time g()\n    frame = here()\nf??\nawait f()",
        "def g():\n    frame = here()  # noqa: LG001",
    )
    write("n.ipynb", text)
    found = lint("--fix", "n.ipynb")[1]
    assert [(one["cell"], one["line"], one["rule"]) for one in found] == [(4, 1, "LG000"), (5, 7, "LG001")]
    assert Path("n.ipynb").read_text() == text


def test_notebooks_without_python_are_clean(lint):
    write("julia.ipynb", notebook("function f() end", kernelspec={"language": "julia"}))
    write("new.ipynb", "")
    assert lint() == (0, [])


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"worksheets": []}', '{"cells": [{"cell_type": "code"}]}', "[" * 99999], ids=len
)
def test_a_damaged_notebook_is_reported(lint, text):
    write("n.ipynb", text)
    status, [found] = lint()
    assert (status, found["message"][:14]) == (2, "not a notebook")


def test_sarif_points_at_lines_of_the_stored_files():
    write("my code/a#.py", LEAK)
    write("n.ipynb", notebook("x = 1", LEAK))
    assert main(["lint", str(Path.cwd()), "--format", "sarif", "--output", "out.sarif"]) == 1
    [run] = json.loads(Path("out.sarif").read_text())["runs"]
    source, cell = (result["locations"][0]["physicalLocation"] for result in run["results"])
    assert source == {"artifactLocation": {"uri": "my%20code/a%23.py"}, "region": {"startLine": 3}}
    assert "_getframe" in Path("n.ipynb").read_text().splitlines()[cell["region"]["startLine"] - 1]
    assert {result["ruleId"] for result in run["results"]} <= {rule["id"] for rule in run["tool"]["driver"]["rules"]}


def test_the_hook_runs_the_command():
    write("a.py", LEAK)
    program, *words = re.search(r"entry: (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())[1].split()
    assert (program, main([*words, "a.py"])) == ("letgo", 1)


@pytest.mark.parametrize("form", [LEAK, LEAK.replace("\n", "\r\n"), f"\ufeff{LEAK}# é", LEAK.rstrip()], ids=repr)
def test_the_diff_writes_nothing_and_applies_to_what_fix_makes(form, capsysbinary):
    for name in "my code/a.py", "b.py":
        write(name, form)
    assert main(["lint", "--diff", "my code"]) == 1
    printed = capsysbinary.readouterr()
    assert Path("my code/a.py").read_bytes() == form.encode()
    assert b"LG001" in printed.err
    subprocess.run(["git", "apply", "-"], input=printed.out, check=True)
    assert main(["lint", "--fix", "b.py"]) == 0
    assert Path("my code/a.py").read_bytes() == Path("b.py").read_bytes() != form.encode()
