"""What a child process imports when a release is laid over the environment."""

import packaging
import pytest
import uv

SHOW = """
import subprocess, sys
from letgo._versions.installer import find_installer
from letgo._versions.release import parse_package, parse_version
from letgo._versions.site_folder import release_overlay

overlay = release_overlay(parse_package(sys.argv[1]), parse_version(sys.argv[2]), find_installer(len))
with overlay.activated() as (env, _):
    status = subprocess.call([sys.executable, "-c", sys.argv[3]], env=env)
print(*(limit.message for limit in overlay.limits))
sys.exit(status)
"""
# A .pth file that runs code, and leads into a namespace package that several wheels fill.
PTH = "import os, sys, dsl_home; sys.path.insert(0, os.path.join(dsl_home.__path__[0], 'packages'))\n"


@pytest.fixture
def environment(tmp_path, wheels, new_environment, monkeypatch):
    """One with uv and no pip. The tests of the commands use pip."""
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{wheels.folder}']\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("PATH", "")
    environment = new_environment(only=[packaging])
    (environment.python.parent / "uv").symlink_to(uv.find_uv_bin())
    return environment


def show(environment, package, version, code):
    done = environment.run("-c", SHOW, package, version, code)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def split_release(wheels, version):
    needs = [f"dsl-core=={version}", f"dsl-base=={version}", f"dsl-gpu=={version}; extra == 'gpu'"]
    return [
        wheels.add("dsl", version, {"dsl.pth": PTH}, needs, ["gpu"]),
        wheels.add("dsl-core", version, {"dsl_home/packages/dsl/__init__.py": f"v = '{version}'"}),
        wheels.add("dsl-base", version, {"dsl_home/packages/dsl/base.py": f"v = '{version}'"}),
        wheels.add("dsl-gpu", version, {"dsl_home/packages/dsl/gpu.py": f"v = '{version}'"}),
    ]


def test_companions_move_together_over_an_installed_version(wheels, environment):
    split_release(wheels, "1.0")
    environment.unpack(*split_release(wheels, "2.0"))
    code = "import dsl.base, dsl.gpu, importlib.metadata as m; print(dsl.v, dsl.base.v, dsl.gpu.v, m.version('dsl'))"
    assert show(environment, "dsl", "1.0", code) == "1.0 1.0 1.0 1.0"
    assert show(environment, "dsl-core", "1.0", code) == "1.0 2.0 2.0 2.0"


def test_a_package_behind_a_pth_file_wins_over_a_checkout(tmp_path, wheels, environment, write):
    split_release(wheels, "1.0")
    write(tmp_path, {"checkout/dsl/__init__.py": "v = 'today'"})
    code = f"import sys; sys.path.insert(0, {str(tmp_path / 'checkout')!r}); import dsl; print(dsl.v)"
    assert show(environment, "dsl", "1.0", code) == "1.0"


def test_a_namespace_keeps_its_other_members_and_loses_what_the_release_lacked(wheels, environment):
    wheels.add("corp-a", "1.0", {"corp/a.py": "v = 1"})
    environment.unpack(
        wheels.add("corp-a", "2.0", {"corp/a/__init__.py": "v = 2", "corp/added.py": ""}),
        wheels.add("corp-b", "2.0", {"corp/b.py": "v = 2"}),
    )
    code = "import corp.a, corp.b, importlib.util as u; print(corp.a.v, corp.b.v, u.find_spec('corp.added'))"
    assert show(environment, "corp-a", "1.0", code) == "1 2 None"


def test_only_unmet_dependencies_are_fetched_and_never_torch(wheels, environment):
    wheels.add("lib", "1.0", {"lib.py": ""}, ["met", "stale<2", "torch==0.0.1", "absent; os_name == 'none'"])
    wheels.add("stale", "1.0", {"stale.py": "v = 1"})
    wheels.add("torch", "0.0.1", {"torch.py": "v = 'fetched'"})
    environment.unpack(
        wheels.add("met", "1.0", {"met.py": "v = 1"}),
        wheels.add("stale", "2.0", {"stale.py": "v = 2"}),
        wheels.add("torch", "2.0", {"torch.py": "v = 'installed'"}),
    )
    wheels.add("met", "2.0", {"met.py": "v = 2"})
    shown = show(environment, "lib", "1.0", "import met, stale, torch; print(met.v, stale.v, torch.v)")
    assert shown.splitlines() == ["1 1 installed", "lib==1.0 asks for torch==0.0.1; ran with the installed 2.0"]


def test_the_cache_is_reused_until_the_wheel_is_rebuilt(tmp_path, wheels, environment, snapshot):
    wheels.add("lib", "1.0", {"lib.py": "print('first')"})
    assert show(environment, "lib", "1.0", "import lib") == "first"
    cache = snapshot(tmp_path / "cache" / "letgo")
    assert show(environment, "lib", "1.0", "import lib") == "first"
    assert snapshot(tmp_path / "cache" / "letgo") == cache
    wheels.add("lib", "1.0", {"lib.py": "print('second')"})
    assert show(environment, "lib", "1.0", "import lib") == "second"


def test_the_users_sitecustomize_still_runs(wheels, environment):
    wheels.add("lib", "1.0", {"lib.py": "import sys; print(sys.customized)"})
    (environment.site / "sitecustomize.py").write_text("import sys; sys.customized = True")
    if environment.run("-c", "import sys; sys.customized").returncode:
        pytest.skip("this Python ships a sitecustomize of its own")
    assert show(environment, "lib", "1.0", "import lib") == "True"


def test_uv_lists_releases_and_without_it_the_error_says_what_to_do(wheels, environment):
    for version in ("0.9", "1.0", "1.1rc1", "1.1", "1.1.post1", "2.0", "2.1"):
        wheels.add("my-lib", version, {"lib.py": ""})
    listing = "from letgo._versions.history import Releases; print(*Releases('My_Lib', '1.0', '2.0', len).versions)"
    done = environment.run("-c", listing)
    assert done.stdout.split() == ["1.0", "1.1", "1.1.post1", "2.0"], done.stderr
    (environment.python.parent / "uv").unlink()
    assert "python -m ensurepip" in environment.run("-c", listing).stderr
