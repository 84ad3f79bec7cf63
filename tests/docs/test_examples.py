import gc
import json
import re

import pytest
from case_runner import torch_forks
from support import MIB, ROOT, run_letgo, run_python

from letgo._cli.main import main

EXAMPLES = {
    "frame_cycle": ("cycle", ["current_frame = inspect.currentframe()"]),
    "error_path": ("cycle", ["error = caught", "trace = caught.__traceback__"]),
    "globals_copy": ("growth", ["namespace = dict(function.__globals__)"]),
    "backward_benchmark": ("growth", ["RESULTS.append(measure())"]),
    "summed_loss": ("growth", ["EVALUATOR.total_loss += EVALUATOR.loss()"]),
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A block that imports letgo is a whole program. The others are parts of the reader's own.
PROGRAMS = {
    f"{page.name}:{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search(r"^import letgo", block, re.MULTILINE) and "..." not in block
}


def test_every_example_is_listed():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == EXAMPLES.keys()


@pytest.fixture
def check(tmp_path):
    """Each command gets a process of its own, forked from one that has paid for importing torch."""

    def run(*words):
        output = tmp_path / "report.json"
        with torch_forks().Pool(1, gc.freeze) as pool:  # collections then pass over torch's own objects
            command = ["check", *words, "--calls", "19", "--format", "json", "--output", str(output)]
            return pool.apply_async(main, [command]).get(300), json.loads(output.read_text())

    return run


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_leaks_at_its_line_and_its_fixed_form_passes(check, name):
    file, (kind, sources) = ROOT / "examples" / f"{name}.py", EXAMPLES[name]
    status, report = check(f"{file}:leaky", "--control", "fixed")
    finding = report["findings"][0]
    assert (status, finding["kind"]) == (1, kind)
    assert finding["bytes_per_call"] == pytest.approx(4 * MIB, rel=0.01)
    lines = file.read_text().splitlines()
    assert sorted(lines[culprit["line"] - 1].strip() for culprit in finding["culprits"][: len(sources)]) == sources
    assert check(f"{file}:fixed")[0] == 0


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_in_the_manual_runs(name, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAMS[name])
    done = run_python("program.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_readme_shows_a_real_report():
    shown = re.search(r"```\n\$ letgo (check \S+)\n(.*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)
    printed = run_letgo(*shown[1].split(), cwd=ROOT).stdout
    assert printed.splitlines()[:-1] == shown[2].splitlines()[:-1]  # the last line has the number of calls


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
