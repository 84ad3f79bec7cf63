import pytest

from letgo._cli.main import main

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
