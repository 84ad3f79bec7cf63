"""Runs pytest itself, on the suites beside this file or on one that a test writes."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import run_python

SETTINGS = "[pytest]\nasyncio_default_fixture_loop_scope = function\njunit_family = xunit1\n"
PLUGINS = ["-p", "letgo.pytest_plugin", "-p", "pytest_asyncio.plugin", "-p", "xdist.plugin"]


@dataclass
class Run:
    status: int
    output: str
    results: dict  # by test: the text of its failure, or "" if it has none
    failures: dict  # the test cases that letgo adds to the XML, with their text

    @property
    def section(self):
        return re.split(r"^=+ .* =+$", self.output.partition("= letgo =")[2], flags=re.MULTILINE)[0]

    @property
    def listed(self):
        """What --letgo lists: by headline, the tests and their sizes."""
        blocks = re.split(r"^(?=LEAK  |NOTE  )", self.section, flags=re.MULTILINE)[1:]
        rows = (re.findall(r"^ +([\d.]+ \w+)  \w+\.py::(.*)", block, re.MULTILINE) for block in blocks)
        return [(b.partition("\n")[0], {test: size for size, test in r}) for b, r in zip(blocks, rows, strict=True)]


class Project:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(Path(__file__).with_name("suites"), folder, dirs_exist_ok=True)
        self.write("pytest.ini", SETTINGS)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def run(self, *words, arrays="numpy", plugins=PLUGINS, env=None, cwd="."):
        # pytest prints more where CI is set. Always setting it gives the same output on every machine.
        env = {"ARRAYS": arrays, "CI": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", **(env or {})}
        junit = self.folder / "junit.xml"
        junit.unlink(missing_ok=True)
        options = [*plugins, "-q", "--color=no", "--strict-markers", f"--junitxml={junit}"]
        done = run_python("-m", "pytest", *options, *words, env=env, cwd=self.folder / cwd)
        results, failures = {}, {}
        for case in ElementTree.parse(junit).iter("testcase") if os.path.exists(junit) else ():
            name = ".".join([*case.get("classname", "").split(".")[1:], case.get("name", "")])
            into = failures if case.get("classname") == "letgo" else results
            into[name] = "".join(part.text or "?" for part in case if part.tag in ("failure", "error"))
        return Run(done.returncode, done.stdout + done.stderr, results, failures)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))
