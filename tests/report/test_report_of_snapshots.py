"""Finding and grouping the files."""

import json

import pytest
from recording import Recorder, save, stack
from support import MIB

from letgo._cli.main import main


def steps(recorder, count, leaks):
    for _ in range(count):
        recorder.free(recorder.alloc(2 * MIB, stack("job.py:8:<module>")))
        if leaks:
            recorder.alloc(MIB, stack("job.py:9:<module>"))
    return recorder.snapshot()


def job(folder, name, ranks=range(4), leaking=2):
    return [save(steps(Recorder(), 8, rank == leaking), folder / name.format(rank)) for rank in ranks]


@pytest.fixture
def report(capsys):
    def run(*paths):
        status = main(["report", *map(str, paths), "--format", "json"])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else err

    return run


def ranks(answer):
    return [process["rank"] for process in answer["processes"]]


@pytest.mark.parametrize(
    "name",
    [
        "rank{}.pickle",
        "iteration_10/rank{}_memory_snapshot.pickle",
        "rank_{}/snapshot.pkl",
        "local_rank0-RANK-{}-step-500.pickle",
        "snapshot_{}.pickle",
        "host-7718{}.pickle",
    ],
)
def test_a_folder_of_ranks(tmp_path, report, name):
    job(tmp_path, name)
    (tmp_path / "train.log").write_text("step 1")
    status, answer = report(tmp_path)
    assert (status, ranks(answer), answer["limits"]) == (1, [0, 1, 2, 3], [])
    assert [finding["ranks"] for finding in answer["findings"]] == [[2]]


def test_several_snapshots_of_each_rank(tmp_path, report):
    for rank in range(2):
        recorder = Recorder()
        for step in 5, 10:
            save(steps(recorder, 5, leaks=True), tmp_path / f"iteration_{step}/rank{rank}.pickle")
    _, answer = report(tmp_path, tmp_path / "iteration_5/rank0.pickle")
    assert (ranks(answer), answer["account"]["cuda:0"]["allocated"]) == ([0, 1], 20 * MIB)


def test_numbered_snapshots_of_one_process_are_not_ranks(tmp_path, report):
    recorder = Recorder()
    for number in range(3):
        save(steps(recorder, 5, leaks=True), tmp_path / f"snapshot_{number}.pickle")
    _, answer = report(tmp_path)
    assert (ranks(answer), answer["findings"][0]["bytes_held"]) == ([0], 15 * MIB)


@pytest.mark.parametrize(("leaking", "status"), [(2, 1), (None, 3)])
def test_a_cut_off_rank(tmp_path, report, leaking, status):
    files = job(tmp_path, "rank{}.pickle", leaking=leaking)
    files[1].write_bytes(files[1].read_bytes()[:200])
    for paths in [tmp_path], files:
        found, answer = report(*paths)
        assert (found, ranks(answer)) == (status, [0, 2, 3])
        assert "rank1.pickle: the file is cut off" in answer["limits"][0]["message"]


def test_a_missing_rank(tmp_path, report):
    job(tmp_path, "rank{}.pickle", ranks=[0, 1, 3])
    status, answer = report(tmp_path)
    assert (status, answer["limits"][0]["code"]) == (0, "missing_ranks")


def test_another_pickle_is_passed_over_unless_it_was_named(tmp_path, report):
    files = job(tmp_path, "rank{}.pickle", leaking=None)
    config = save({"lr": 0.1}, tmp_path / "config.pkl")
    status, answer = report(tmp_path)
    assert (status, answer["limits"][0]["code"]) == (0, "other_files")
    assert report(*files, config)[0] == 2


def test_nothing_to_read(tmp_path, report):
    assert "No such file" in report(tmp_path / "absent")[1]
    assert "has no file named" in report(tmp_path)[1]
    for rank in range(3):
        (tmp_path / f"rank{rank}.pickle").touch()
    status, message = report(tmp_path)
    assert (status, "is empty; nor could the 2 other files be read" in message) == (2, True)


def test_the_output_cannot_replace_an_input(tmp_path, report):
    (file,) = job(tmp_path, "snapshot.pickle", ranks=[0])
    before = file.read_bytes()
    assert report(file, "--output", file)[0] == 2
    assert file.read_bytes() == before
