import codecs
import os

import pytest

from letgo._lint.linter import lint_file
from letgo._lint.rules import RULES

BEFORE = '''\
def name():
    frame = sys._getframe()  # café

    # the caller
    text = """a
  b""" + frame.f_back.f_code.co_name
    return text
'''
AFTER = '''\
def name():
    frame = sys._getframe()  # café

    try:
        # the caller
        text = """a
  b""" + frame.f_back.f_code.co_name
    finally:
        del frame
    return text
'''
SAVED = {
    "plain": lambda text: text.encode(),
    "bom and crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "latin-1": lambda text: f"# coding: latin-1 é\n{text}".encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "form feed, no last newline": lambda text: f"\f\n{text.rstrip()}".encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_fix_changes_nothing_else(save, tmp_path):
    file = tmp_path / "a.py"
    file.write_bytes(save(BEFORE))
    file.chmod(0o751)
    outcome = lint_file(str(file), RULES, fix=True)
    assert (outcome.fixed, outcome.diagnostics) == (1, [])
    assert file.read_bytes() == save(AFTER)
    assert file.stat().st_mode & 0o777 == 0o751


def test_a_value_read_on_the_next_turn_is_released_after_the_loop(tmp_path):
    file = tmp_path / "a.py"
    file.write_text(
        "def f():\n    for n in range(2):\n        if n: return repr(last)\n"
        "        try: {}[n]\n        except KeyError as e: last = e"
    )
    assert lint_file(str(file), RULES, fix=True).fixed == 1
    namespace = {}
    exec(file.read_text(), namespace)
    assert namespace["f"]() == "KeyError(0)"


RECURSIVE = "def f(tensor):\n    def go(n):\n        {}\n    {}\n"
UNCERTAIN = {
    "closure reads it": "def f():\n    frame = sys._getframe()\n    return lambda: frame\n",
    "generator reads it": "def f():\n    frame = sys._getframe()\n    return (frame for _ in 'a')\n",
    "locals read": "def f():\n    frame = sys._getframe()\n    return locals()['frame']\n",
    "alias": "def f():\n    frame = sys._getframe()\n    other = frame\n",
    "two holders": "def f():\n    try: g()\n    except OSError:\n        _, error, tb = sys.exc_info()\n",
    "semicolon": "def f():\n    frame = sys._getframe(); return frame.f_lineno\n",
    "one line": "def f(): frame = sys._getframe()\n",
    "generator function": RECURSIVE.format("yield from go(tensor)", "return go(1)"),
    "passed on": RECURSIVE.format("return go(tensor)", "pool.submit(go, 1)"),
    "lazy recursion": RECURSIVE.format("return map(go, tensor)", "return go(1)"),
    "lazy generator": RECURSIVE.format("return (go(x) for x in tensor)", "return go(1)"),
}


@pytest.mark.parametrize("source", UNCERTAIN.values(), ids=UNCERTAIN)
def test_an_uncertain_fix_is_not_made(source, tmp_path):
    file = tmp_path / "a.py"
    file.write_text(source)
    assert [found.fixable for found in lint_file(str(file), RULES, fix=True).diagnostics] == [False]
    assert file.read_text() == source


def test_every_hit_is_fixed_but_the_suppressed_one(tmp_path):
    file = tmp_path / "a.py"
    suppressed = "def g():\n    frame = sys._getframe()  # noqa: LG001\n"
    file.write_text(BEFORE + suppressed + BEFORE, encoding="utf-8")
    (tmp_path / "link.py").symlink_to(file)
    assert lint_file(str(tmp_path / "link.py"), RULES, fix=True).fixed == 2
    assert file.read_text(encoding="utf-8") == AFTER + suppressed + AFTER


@pytest.mark.skipif(os.geteuid() == 0, reason="root writes to any file")
def test_a_read_only_file_is_left_alone(tmp_path):
    file = tmp_path / "a.py"
    file.write_bytes(BEFORE.encode())
    file.chmod(0o444)
    first, second = lint_file(str(file), RULES, fix=True).diagnostics
    assert ("read-only" in first.message, second.rule) == (True, "LG001")
    assert file.read_bytes() == BEFORE.encode()
