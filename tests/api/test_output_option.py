import pytest

import letgo
from letgo._cli.main import main
from letgo._model.capture import Capture
from letgo._model.graph import Graph

SOURCE = "def test_step():\n    pass\n"


@pytest.mark.parametrize(
    "command",
    [
        "lint .",
        "report work.py",
        "prove work.py::test_step --before HEAD",
        "bisect work.py:test_step --git A..B",
    ],
)
def test_an_input_is_not_overwritten(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work.py").write_text(SOURCE)
    assert main([*command.split(), "--output", "work.py"]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert (tmp_path / "work.py").read_text() == SOURCE


@pytest.mark.parametrize(
    ("words", "start"),
    [
        ("report one.letgo --output r.html", "<!doctype html>"),
        ("report one.letgo --output r.HTM", "<!doctype html>"),
        ("report one.letgo --output r.json", '{\n  "format": 1'),
        ("report one.letgo --output r.txt", "pass"),
        ("report one.letgo --output json", "pass"),
        ("report one.letgo --format text --output r.json", "pass"),
        ("report one.letgo --output r.html --format json", '{\n  "format": 1'),
        ("lint work.py --output r.json", '{\n  "format": 1'),
        ("lint work.py --output r.sarif", '{\n  "version": "2.1.0"'),
        ("lint work.py --output r.sarif.json", '{\n  "version": "2.1.0"'),
        ("lint work.py --format json --output r.html", '{\n  "format": 1'),
    ],
)
def test_the_suffix_chooses_the_format_unless_one_is_given(words, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work.py").write_text(SOURCE)
    letgo.save(Capture(Graph()), "one.letgo")
    assert main(words := words.split()) == 0
    assert (tmp_path / words[words.index("--output") + 1]).read_text().lower().startswith(start)


@pytest.mark.parametrize("words", ["lint work.py --output r.html", "bisect work.py:f --git A..B --output r.sarif"])
def test_a_suffix_whose_format_the_command_lacks_is_refused(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work.py").write_text(SOURCE)
    assert main(words.split()) == 2
    assert "--format" in capsys.readouterr().err and not list(tmp_path.glob("r.*"))
