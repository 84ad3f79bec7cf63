"""A program written against a release keeps working. Add to these tables; never take from them."""

import argparse
import importlib
import inspect

import pytest

import letgo

SIGNATURES = {
    "check": "fn, *, calls=None, control=None, max_bytes_per_call=None",
    "why": "target",
    "scope": "strict=False",
    "capture": "",
    "save": "capture, path",
    "load": "path",
    "analyze": "*captures",
    "step": "",
    "guard": "budget=1073741824, *, every=None",
    "setup_worker": "",
    "peak": "limit=None",
    "watch": "folder=None",
}
OUTPUT = "--format --output"
WATCHING = f"--check --step --folder --guard --budget --every --signal --max-pause {OUTPUT}"
PYTHONS = " ".join(f"-{flag}" for flag in "mcbBdiOPqRsuvxEISWX")
FLAGS = {
    "check": f"--calls --control --max-bytes-per-call {OUTPUT}",
    "run": f"{PYTHONS} {WATCHING}",
    "exec": WATCHING,
    "peak": f"{PYTHONS} --limit --steps --step --folder {OUTPUT}",
    "attach": f"--for --step --max-pause --timeout --debugger {OUTPUT}",
    "report": OUTPUT,
    "fix": f"{PYTHONS} --apply --test --steps --step --ignore --network --unfenced {OUTPUT}",
    "lint": f"--fix --diff {OUTPUT}",
    "bisect": f"--package --git --from --to --every {OUTPUT}",
    "prove": f"--before {OUTPUT}",
}


def test_the_package_exports_these_names_and_no_others():
    assert sorted(letgo.__all__) == sorted([*SIGNATURES, "Capture", "Report"])


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_signature_stays(name):
    parameters = inspect.signature(getattr(letgo, name)).parameters.values()
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    assert str(bare) == f"({SIGNATURES[name]})"


def test_a_report_keeps_its_members():
    report = letgo.analyze(letgo.capture())
    assert isinstance(report, letgo.Report)
    assert (report.verdict, len(report.findings)) == (report.to_dict()["verdict"], len(report.to_dict()["findings"]))
    assert all(callable(getattr(report, name)) for name in ("assert_pass", "_repr_html_"))


@pytest.mark.parametrize("command", FLAGS)
def test_each_command_keeps_its_flags(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"letgo._cli.{command}").configure(parser)
    assert set(parser._option_string_actions) == set(FLAGS[command].split())
