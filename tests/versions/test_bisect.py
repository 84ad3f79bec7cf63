import json

import pytest
from support import run_letgo

LEAKS = "SEEN = []\n\ndef use(batch):\n    SEEN.append(batch)\n"
CLEAN = "def use(batch):\n    pass\n"
WORK = "import lib\n\ndef step():\n    lib.use(bytearray(1 << 20))\n"


def bisect(folder, *words):
    done = run_letgo("bisect", *words, "--format", "json", cwd=folder)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def pairs(result):
    return [(change["before"], change["after"]) for change in result["changes"]]


@pytest.fixture
def releases(tmp_path, wheels, write):
    write(tmp_path, {"work.py": WORK})
    for version, code in {"1.0": CLEAN, "1.2": "import absent_module", "1.9": LEAKS, "1.10": CLEAN}.items():
        wheels.add("lib", version, {"lib.py": code})
    wheels.add("lib", "1.1", {"lib.py": LEAKS}, ["lib-core==1.1"])
    return lambda start, end: ("work.py:step", "--package", "lib", "--from", start, "--to", end)


@pytest.mark.slow
def test_a_leak_that_came_and_went_needs_every(tmp_path, releases):
    done = run_letgo("bisect", *releases("1.0", "1.10"), cwd=tmp_path)
    assert done.returncode == 1
    assert "--every tries the other 3" in done.stdout

    text = run_letgo("bisect", *releases("1.0", "1.10"), "--every", cwd=tmp_path).stdout
    assert text.startswith("LEAK CAME  lib 1.0 -> lib 1.9\n           or in one of the 2 skipped")
    assert text.count("SEEN.append(batch)") == 1

    status, result = bisect(tmp_path, *releases("1.0", "1.10"), "--every")
    assert (status, pairs(result)) == (0, [("1.0", "1.9"), ("1.9", "1.10")])
    versions = {each["version"]: each for each in result["versions"]}
    assert [each["verdict"] for each in versions.values()] == ["pass", "skipped", "skipped", "fail", "pass"]
    assert "cannot install lib-core==1.1" in versions["1.1"]["reason"]
    assert "absent_module" in versions["1.2"]["reason"]
    assert versions["1.9"]["findings"][0]["culprits"][0]["file"].endswith("site-packages/lib.py")


def test_a_fix_is_found_and_the_leak_is_shown(tmp_path, releases):
    done = run_letgo("bisect", "work.py::step()", *releases("1.10", "1.9")[1:], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "letgo: lib 1.9: leaks\n" in done.stderr
    assert "letgo: lib 1.10: clean\n" in done.stderr
    assert done.stdout.startswith("LEAK WENT  lib 1.9 -> lib 1.10\n")
    assert "SEEN.append(batch)" in done.stdout


@pytest.mark.slow
def test_one_usable_version_is_inconclusive(tmp_path, releases):
    status, result = bisect(tmp_path, *releases("1.2", "1.9"))
    assert (status, result["changes"]) == (3, [])


@pytest.mark.slow
def test_a_commit_is_found_inside_a_merged_branch(repo, snapshot):
    first = repo.commit({"src/lib.py": CLEAN})
    repo.git("checkout", "-q", "-b", "topic")
    before = repo.commit({"notes": "1"})
    culprit = repo.commit({"src/lib.py": LEAKS})
    repo.commit({"notes": "2"})
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    repo.write({"work.py": WORK, "src/lib.py": CLEAN})
    untouched = snapshot(repo.root)
    status, result = bisect(repo.root, "work.py:step", "--git", f"{first}..HEAD")
    assert (status, pairs(result)) == (0, [(before, culprit)])
    [finding] = next(each["findings"] for each in result["versions"] if each["version"] == culprit)
    assert finding["culprits"][0]["file"] == str(repo.root / "src/lib.py")
    assert snapshot(repo.root) == untouched


@pytest.mark.slow
def test_a_committed_target_is_searched_through_its_own_history(repo):
    step = "def step():\n    use(bytearray(1 << 20))\n"
    repo.commit({"train.py": CLEAN + step}, "Start")
    repo.commit({"train.py": LEAKS + step}, "Keep \x1b[2J batches")
    done = run_letgo("bisect", "train.py:step", "--git", "HEAD~1..", cwd=repo.root)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("LEAK CAME")
    assert "Keep \\x1b[2J batches" in done.stdout


@pytest.mark.slow
def test_a_target_committed_later_is_carried_back(repo):
    old = repo.commit({"lib.py": LEAKS, "work.py": ""})
    new = repo.commit({"lib.py": CLEAN, "work.py": WORK})
    assert pairs(bisect(repo.root, "work.py:step", "--git", "HEAD~1..HEAD")[1]) == [(old, new)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("work.py --git a..b", "expected FILE:FUNCTION"),
        ("absent.py:step --git a..b", "no such file"),
        ("work.py:stp --git a..b", "does not define stp"),
        ("work.py:step --git HEAD", "expects A..B"),
        ("work.py:step --git HEAD..main", "same commit"),
        ("work.py:step --git absent..HEAD", "no commit named 'absent'"),
        ("work.py:step --package lib --from 1", "both --from and --to"),
        ("work.py:step --package=--index-url=x --from 1 --to 2", "not a package name"),
        ("work.py:step --package absent --from 1 --to 2", "cannot list the releases of absent"),
        ("work.py:step --package lib --from 2 --to 3", "it has 1.0 to 1.0"),
    ],
)
def test_bad_input_is_named(repo, wheels, words, message):
    repo.commit({"work.py": WORK})
    wheels.add("lib", "1.0", {"lib.py": CLEAN})
    done = run_letgo("bisect", *words.split(), cwd=repo.root)
    assert done.returncode == 2
    assert message in done.stderr
