import os
import tomllib

import pytest
from support import ROOT, run_python

IDLE = """
import gc, sys

def test_idle(pytestconfig):
    assert "letgo" in pytestconfig.option
    assert sorted(name for name in sys.modules if name.startswith("letgo")) == ["letgo", "letgo.pytest_plugin"]
    assert not gc.callbacks
"""


@pytest.fixture
def installed(project):
    """The environment in which pytest finds the entry point that pyproject.toml declares."""
    [(name, module)] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][
        "pytest11"
    ].items()
    folder = project.folder / "site" / "letgo-0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: letgo\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[pytest11]\n{name} = {module}\n")
    (folder / "RECORD").write_text("letgo/__init__.py,,\n")
    project.write("idle.py", IDLE)
    path = os.pathsep.join(filter(None, [str(folder.parent), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}


@pytest.mark.parametrize("plugins", [[], ["-p", "letgo.pytest_plugin"]], ids=["entry-point", "named-too"])
def test_unused_it_imports_nothing_more(project, installed, plugins):
    run = project.run("idle.py", "-p", "no:hypothesispytest", plugins=plugins, env=installed)
    assert (run.status, run.results) == (0, {"test_idle": ""}), run.output


def test_pytest_does_not_warn_if_letgo_was_imported_first(project, installed):
    program = "import letgo, pytest; pytest.main(['idle.py', '--collect-only'])"
    done = run_python("-c", program, env=installed, cwd=project.folder)
    assert "1 test collected" in done.stdout
    assert "cannot be rewritten" not in done.stdout + done.stderr
