import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from letgo._formats.source import MAX_SOURCE_BYTES
from letgo._model.report import Culprit
from letgo._render.html import excerpt
from letgo._render.html.excerpt import Sources

SOURCE = '''\
class Trainer:
    def step(self, batch):
        """One step.

        for the record
        """
        loss = self.model(batch)
        if loss > 0:
            self.history.append(loss)  # kept
        return loss
'''
BLAMED = "self.history.append(loss)  # kept"


def shown(file, line=9, source=BLAMED, context=3):
    lines = Sources().excerpt(Culprit(str(file), line, "step", "observed", source), context)
    return {line.number: "".join(text for text, _ in line.pieces) for line in lines}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "train.py").write_text(SOURCE)
    return tmp_path / "train.py"


def test_the_lines_around_the_culprit_lose_their_common_indent(file):
    assert shown(file, context=1) == {8: "if loss > 0:", 9: f"    {BLAMED}", 10: "return loss"}


def test_an_excerpt_that_starts_in_a_docstring_is_coloured_as_python_reads_it(file):
    lines = Sources().excerpt(Culprit(str(file), 9, "step", "observed", BLAMED), 4)
    styled = [piece for line in lines for piece in line.pieces if piece[1]]
    assert styled == [
        ("for the record", "string"),
        ('"""', "string"),
        ("if", "keyword"),
        ("0", "number"),
        ("# kept", "comment"),
        ("return", "keyword"),
    ]
    assert [line.number for line in lines if line.blamed] == [9]


@pytest.mark.parametrize("line", [8, 0, -2, 10**9])
def test_a_file_that_has_changed_gives_only_the_recorded_line(file, line):
    assert shown(file, line) == {line: BLAMED}


def test_without_a_recorded_line_nothing_is_shown(file):
    assert shown(file, 4, source="") == {}


def test_only_regular_python_files_are_read(tmp_path):
    (tmp_path / "notes.txt").write_text(SOURCE)
    (tmp_path / "link.py").symlink_to(tmp_path / "notes.txt")
    (tmp_path / "loop.py").symlink_to(tmp_path / "loop.py")
    (tmp_path / "folder.py").mkdir()
    (tmp_path / "huge.py").write_text(SOURCE + "\n" * MAX_SOURCE_BYTES)
    (tmp_path / "binary.py").write_bytes(SOURCE.encode() + b"\xff")
    (tmp_path / "codec.py").write_text("# coding: zlib\n" + SOURCE.partition("\n")[2])
    os.mkfifo(tmp_path / "pipe.py")
    for name in [*os.listdir(tmp_path), "missing.py", "nul\0.py", "\ud800.py", "x" * 5000 + ".py"]:
        assert shown(f"{tmp_path}/{name}") == {9: BLAMED}, name


def test_one_page_reads_a_bounded_number_of_bytes(file, monkeypatch):
    monkeypatch.setattr(excerpt, "MAX_TOTAL", 2 * len(SOURCE))
    sources, names = Sources(), [f"{file.parent}/{'./' * number}train.py" for number in (0, 1, 2, 0)]
    assert [len(sources.excerpt(Culprit(name, 9, "", "observed", BLAMED))) for name in names] == [5, 5, 1, 5]


def test_lines_are_counted_and_decoded_as_python_does(file):
    file.write_bytes(b"# coding: latin-1\r\n\x0c\r\nname = 'caf\xe9'\r\n")
    assert shown(file, 3, "name = 'café'") == {1: "# coding: latin-1", 2: "", 3: "name = 'café'"}


def test_a_long_line_is_cut(file):
    line = "x = " + "1 + " * 5000 + "1"
    file.write_text(line)
    assert shown(file, 1, line) == {1: line[: excerpt.MAX_COLUMNS] + "…"}


WORDS = st.sampled_from(["'", '"""', "f'{", "}", "{{", "(", "]", "\\", "#", "if ", "é", "0x", "1", " ", "\0", "$", "x"])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(WORDS, max_size=8).map("".join), max_size=6))
def test_colouring_never_changes_the_text(lines):
    coloured = excerpt._highlighted(lines)
    assert ["".join(text for text, _ in pieces) for pieces in coloured] == [line.strip() for line in lines]


def test_an_excerpt_stays_in_its_definition(tmp_path):
    (tmp_path / "job.py").write_text("before = 1\n\n\nkept.append(x)\n\n\nafter = 1\n")
    assert shown(tmp_path / "job.py", 4, "kept.append(x)") == {4: "kept.append(x)"}
