"""What the ledger's tests share."""

from pathlib import Path

CUDA_CALLS, GPU_CALLS = (Path(__file__).parent / "ledger" / name for name in ("cuda_calls.py", "gpu_calls.py"))


def line_of(path, mark):
    """The file's name and the line that ends in this comment."""
    (number,) = (at for at, text in enumerate(path.read_text().splitlines(), 1) if text.endswith(f"  # {mark}"))
    return path.name, number


def places(finding):
    return [(Path(culprit["file"]).name, culprit["line"]) for culprit in finding["culprits"]]


def errors(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]
