"""`letgo prove`."""

import argparse
import json
import sys

from letgo._cli.output import STATUS, add_output_options, emit, protect_inputs
from letgo._render.terminal import Progress, wants_colour
from letgo._versions.presentation import proof_to_dict, proof_to_text
from letgo._versions.proof import prove


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("test", metavar="PYTEST_NODE", help="such as tests/test_cache.py::test_frees_the_batch")
    parser.add_argument(
        "--before", required=True, metavar="GIT_REV|NAME==VERSION", help="a commit or release that has the bug"
    )
    add_output_options(parser, ("text", "json"))


def execute(args: argparse.Namespace) -> int:
    protect_inputs(args.output, [args.test.partition("::")[0]])
    with Progress() as progress:
        proof = prove(args.test, args.before, progress)
    if args.format == "json":
        emit(json.dumps(proof_to_dict(proof), indent=2), args.output)
    else:
        emit(proof_to_text(proof, not args.output and wants_colour(sys.stdout)), args.output)
    return STATUS[proof.conclusion()[0]]
