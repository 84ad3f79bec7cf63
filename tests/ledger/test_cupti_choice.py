"""Which CUPTI the ledger loads, before any framework is imported."""

import sys

import pytest

from letgo._capture.backends.ledger.library import cupti_candidates
from letgo._launch.injection import injection_environment

WHEELS = {12: "nvidia/cuda_cupti/lib/libcupti.so.12", 13: "nvidia/cu13/lib/libcupti.so.13"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def installed(files, folder="site"):
        for name, text in (dict.fromkeys(WHEELS.values(), "") | files).items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
        monkeypatch.setattr(sys, "path", [str(tmp_path / folder)])
        return tmp_path / folder

    monkeypatch.delenv("LETGO_CUPTI", raising=False)
    return installed


def torch_for(cuda):
    return {"torch/version.py": f"__all__ = ['cuda']\ndebug = False\ncuda: Optional[str] = {cuda!r}\nhip = None\n"}


@pytest.mark.parametrize(
    ("files", "majors"),
    [
        (torch_for("12.8"), [12]),
        (torch_for("13.0"), [13]),
        ({"torch/version.py": "cuda = '12.1'"}, [12]),
        (torch_for("12.8") | {"jax_cuda13_plugin/version.py": ""}, [12]),
        (torch_for(None) | {"jax_cuda12_plugin/version.py": ""}, [12]),
        ({"cupy_cuda12x-13.6.0.dist-info/METADATA": ""}, [12]),
        (torch_for(None), [13, 12]),
    ],
)
def test_it_is_of_the_frameworks_cuda(install, files, majors):
    site, found = install(files), cupti_candidates().split(":")
    assert found[0] == str(site / WHEELS[majors[0]])
    assert list(dict.fromkeys(int(path[-2:]) for path in found)) == majors


def test_a_job_in_another_environment_gets_its_own(install, monkeypatch, tmp_path):
    install(torch_for("13.0"), "letgo's")
    for name, value in injection_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    site = install(torch_for("12.8"), "the job's")
    assert cupti_candidates().split(":")[0] == str(site / WHEELS[12])


def test_a_program_in_another_language_gets_what_letgo_found(simulated, install, tmp_path):
    wheel = install(torch_for("13.0")) / WHEELS[12]  # the other is an empty file
    wheel.unlink()
    wheel.symlink_to(simulated.env["LETGO_CUPTI"])
    (tmp_path / "libcuda.so.1").symlink_to(wheel)
    assert simulated.ledger("kinds", LETGO_CUPTI="", LD_LIBRARY_PATH=str(tmp_path)).sites
