"""Runs one function of a case in a process of its own, forked from one that has imported torch."""

import ast
import gc
import importlib.util
import multiprocessing
import os
import sys
from pathlib import Path

import torch  # noqa: F401 (each child starts with it)

import letgo

PROGRAMS = Path(__file__).parent / "cases" / "programs"


def read_case(path):
    """The case's EXPECT, and the lines of each statement that is marked as a culprit."""
    source = path.read_text()
    tree = ast.parse(source)
    marked = {number for number, line in enumerate(source.splitlines(), 1) if "# <- culprit" in line}
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            span = set(range(node.lineno, node.end_lineno + 1))
            marked |= span if span & marked else set()
    expect = next(node for node in tree.body if ast.unparse(node).startswith("EXPECT ="))
    return ast.literal_eval(expect.value), marked


def torch_forks():
    """A process has one fork server, so all who use it must ask for the same imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "letgo._api"])
    return context


def check_in_child(path, function, device, calls):
    context = torch_forks()
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_check, args=(path, function, device, calls, sender))
    child.start()
    sender.close()
    try:
        assert receiver.poll(300), "no answer"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def _check(path, function, device, calls, pipe):
    os.environ["CASE_DEVICE"] = device
    gc.freeze()  # collections then pass over torch's own objects, which halves the time
    spec = importlib.util.spec_from_file_location("workload", path)
    module = sys.modules["workload"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    report = letgo.check(getattr(module, function), calls=calls)
    pipe.send((report.to_dict(), str(report)))
    os._exit(0)  # some cases leave threads running
