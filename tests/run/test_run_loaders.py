"""Real DataLoaders, whose workers leak, copy their parent's pages, or are healthy."""

import textwrap

import pytest
from jobs import Job
from support import MIB, needs, run_python

pytestmark = pytest.mark.slow

LOOP = """
if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(Samples(), {options})
    for epoch in range({epochs}):
        for batch in loader:
            time.sleep({seconds})
            letgo.step()
"""
DECODES = """
class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.decoded = {}

    def __len__(self):
        return 1200

    def __getitem__(self, index):
        picture = numpy.ones(1 << 15)
        self.decoded[index] = picture  # <- culprit
        return picture[:8].copy()
"""
READS = """
class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.labels = [str(number) * 100 for number in range(40_000)]
        self.records = [{"text": "word " * 300 + str(number)} for number in range(100_000)]  # <- culprit

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return len(self.records[index]["text"])
"""
HEALTHY = {
    "one array": """
    class Samples(torch.utils.data.Dataset):
        def __init__(self):
            self.rows = numpy.ones((1200, 1 << 14))

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index]
    """,
    "a mapped file": """
    class Samples(torch.utils.data.Dataset):
        def __init__(self):
            numpy.save("rows.npy", numpy.ones((1200, 1 << 15)))
            self.rows = numpy.load("rows.npy", mmap_mode="r")

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index].sum()
    """,
    "a bounded cache": """
    import functools

    @functools.lru_cache(maxsize=2000)
    def decode(index):
        return numpy.ones(1 << 15)

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 1200

        def __getitem__(self, index):
            return decode(index).sum()
    """,
    "a shuffle buffer": """
    class Samples(torch.utils.data.IterableDataset):
        def __iter__(self):
            waiting = []
            for number in range(300):
                for _ in range(4):
                    waiting.append(numpy.ones(1 << 15))
                for _ in range(2 if len(waiting) < 400 else 4):
                    yield waiting.pop(number % len(waiting)).sum()
    """,
    "pictures of many sizes": """
    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 1200

        def __getitem__(self, index):
            side = 200 + index * 7919 % 900
            return torch.ones(3, side, side)[:, :200, :200] * 2
    """,
}


def loader_job(folder, dataset, options, epochs=1, seconds=0.02):
    needs("torch")
    loop = LOOP.format(options=options, epochs=epochs, seconds=seconds)
    return Job(folder, "import time, letgo, numpy, torch\n" + textwrap.dedent(dataset) + loop)


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_a_leak_in_the_workers_is_one_finding_with_its_line(tmp_path, start):
    job = loader_job(tmp_path, DECODES, f"8, num_workers=2, multiprocessing_context={start!r}", seconds=0)
    done = job.run()
    (finding,) = done.errors
    assert (done.status, finding["kind"]) == (0, "growth") and job.blames_the_line(finding)
    assert finding["bytes_per_call"] == pytest.approx(2 * MIB, rel=0.01) and "DataLoader's worker" in finding["summary"]
    assert len(done.report["processes"]) == 1 and not done.limits
    assert job.offline().errors == done.errors


def test_the_workers_of_later_epochs_are_not_captured_again(tmp_path):
    job = loader_job(tmp_path, DECODES, "8, num_workers=2", epochs=3)
    assert len(job.run().errors) == 1
    assert len({path.name.split("-")[-3] for path in job.files("step")}) == 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_list_that_workers_only_read_is_named(tmp_path, shuffle):
    job = loader_job(tmp_path, READS, f"256, {shuffle}, num_workers=1, multiprocessing_context='fork'")
    done = job.run()
    (finding,) = done.errors
    assert "copied from the parent's `loader.dataset.records`" in finding["summary"] and job.blames_the_line(finding)
    assert 64 * MIB <= finding["bytes_held"] <= 180 * MIB


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_workers_pass(tmp_path, case):
    done = loader_job(tmp_path, HEALTHY[case], "8, num_workers=2", epochs=2).run()
    assert (done.status, done.report["verdict"], done.stderr.count("letgo:")) == (0, "pass", 1), done.report["findings"]


def test_an_error_in_a_worker_reads_as_it_does_without_letgo(tmp_path):
    job = loader_job(tmp_path, DECODES.replace("1 << 15", "1 << 15 if index < 800 else -1"), "8, num_workers=1")
    alone, watched = run_python(job.name, cwd=tmp_path).stderr, job.run().stderr
    assert "Original Traceback" in alone and alone[alone.index("Traceback") :] in watched
