import runpy
import sys
from types import ModuleType

import pytest
from support import MIB, errors_of

import letgo

SOURCE = """
def convert(payload):
    error = ValueError(payload)
    error.itself = error
"""


@pytest.mark.usefixtures("small_heap")
@pytest.mark.parametrize(
    ("version", "is_named"), [("0.1.5", True), ("unknown", True), ("0.1.6", False), ("0.1.10.dev3", False)]
)
@pytest.mark.slow
def test_a_known_leak_is_not_named_for_a_release_that_has_the_fix(version, is_named, tmp_path, monkeypatch):
    (tmp_path / "tvm_ffi").mkdir()
    (tmp_path / "tvm_ffi/error.py").write_text(SOURCE)
    convert = runpy.run_path(str(tmp_path / "tvm_ffi/error.py"))["convert"]
    monkeypatch.setitem(sys.modules, "tvm_ffi", ModuleType("tvm_ffi"))
    sys.modules["tvm_ffi"].__version__ = version
    (finding,) = errors_of(letgo.check(lambda: convert(bytearray(MIB)), calls=5))
    assert finding.culprits[0].line == 4
    assert any("It is fixed in 0.1.6." in detail for detail in finding.details) == is_named
