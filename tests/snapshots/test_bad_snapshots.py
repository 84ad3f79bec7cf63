"""Each bad file gets one line that names the cause, and status 2."""

import gzip
import io
import os
import pickle
import struct
import tarfile
from pathlib import Path

import pytest
from recording import Recorder, save, stack
from support import MIB, run_letgo

from letgo._cli.main import main
from letgo._formats.snapshot import source

PACKED = (Path(__file__).parent / "data/leak.pickle.gz").read_bytes()
WHOLE = gzip.decompress(PACKED)
SEGMENT = {"address": 0, "total_size": 512, "blocks": [{"size": 512, "state": "active_allocated"}]}


def loop():
    segments = []
    segments.append(segments)
    return pickle.dumps({"segments": segments})


def doubling():
    value = []
    for _ in range(90):
        value = [value, value]
    return pickle.dumps({"segments": value})


def tar():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("rank0.pickle"))
    return data.getvalue()


def bomb_in_one_value(mebibytes):
    return gzip.compress(b"\x80\x04\x8e" + struct.pack("<Q", mebibytes * MIB)) + gzip.compress(bytes(MIB)) * mebibytes


def with_event(**event):
    return pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc", "addr": 1, "size": 1, **event}]]})


def with_segment(**segment):
    return pickle.dumps({"segments": [{**SEGMENT, **segment}]})


FILES = {
    "empty": (b"", "is empty"),
    "cut off": (WHOLE[:50_000], "cut off"),
    "cut off in its last byte": (WHOLE[:-1], "cut off"),
    "cut-off gzip": (PACKED[:2000], "cut off"),
    "wrong checksum": (PACKED[:-8] + bytes(8), "damaged"),
    "damaged": (WHOLE[:11] + b"\xff" + WHOLE[12:], "damaged"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
    "web page": (b"\n<!DOCTYPE html>", "HTML page"),
    "tar": (tar(), "tar archive"),
    "xz": (b"\xfd7zXZ\0", "packed with xz"),
    "safetensors": (struct.pack("<Q", 2) + b'{"a":{}}', "model checkpoint"),
    "global": (pickle.dumps({"segments": os.getcwd}), "names the global posix.getcwd"),
    "other pickle": (pickle.dumps({"lr": 0.1}), "not a memory snapshot"),
    "segments of a wrong type": (pickle.dumps({"segments": "many"}), "segments is of type str"),
    "size of a wrong type": (with_event(size="1"), "device_traces[0][0].size is of type str"),
    "negative size": (with_event(size=-1), "size is negative"),
    "huge size": (with_segment(total_size=1 << 9000), "impossibly large"),
    "no address": (with_event(addr=None), "addr is missing"),
    "frame of a wrong type": (with_event(frames=[3]), "a frame is of type int"),
    "deep stack": (with_event(frames=[{}] * 10_001), "the limit is 10,000"),
    "overfull segment": (with_segment(total_size=1), "larger than the segment"),
    "self-referring": (loop(), "refers to itself"),
    "doubling lists": (doubling(), "exponentially shared"),
    "shared segments": (pickle.dumps({"segments": [SEGMENT] * 1000}), "exponentially shared"),
    "doubling key": (b"\x80\x04})" + b"2\x86" * 90 + b"Ns.", "exponentially shared"),
    "deep key": (b"\x80\x04})" + b"\x85" * 1_000_000 + b"Ns.", "nested too deeply"),
    "huge memo": (b"\x80\x04Nr\xff\xff\xff\x7f.", "more memory"),
    "huge value": (b"\x80\x04B" + struct.pack("<I", 100 * MIB) + bytes(100), "single value"),
    "bomb of zeros": (gzip.compress(bytes(MIB)) * 1000, "gzip bomb"),
    "bomb in one value": (bomb_in_one_value(1000), "gzip bomb"),
    "bomb in a value that fits in memory": (bomb_in_one_value(100), "gzip bomb"),
    "bomb of lists": (gzip.compress(b"\x80\x04") + gzip.compress(b"]" * MIB) * 1000, "gzip bomb"),
    "bomb of opcodes": (gzip.compress(b"\x80\x04") + gzip.compress(b"N0" * MIB) * 1000, "gzip bomb"),
}


def refusal(path, capfd):
    status = main(["report", str(path)])
    out, err = capfd.readouterr()
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"letgo: {path}: ")
    return err.removeprefix(f"letgo: {path}: ")


@pytest.mark.parametrize("name", FILES)
def test_refusal(tmp_path, capfd, name):
    content, cause = FILES[name]
    (tmp_path / "snapshot.pickle").write_bytes(content)
    assert cause in refusal(tmp_path / "snapshot.pickle", capfd)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint(tmp_path, capfd, zipped):
    import torch

    torch.save(torch.nn.Linear(4, 4).state_dict(), tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    assert "model checkpoint" in refusal(tmp_path / "model.pt", capfd)


def test_no_code_runs(tmp_path, capfd):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "posix.mkdir" in refusal(save({"segments": [Maker()]}, tmp_path / "snapshot.pickle"), capfd)
    assert not (tmp_path / "made").exists()


def test_a_file_over_the_limit(tmp_path, capfd):
    with open(tmp_path / "snapshot.pickle", "wb") as file:
        file.truncate(source.MAX_BYTES + 1)
    assert "limit of 16 GiB" in refusal(tmp_path / "snapshot.pickle", capfd)


@pytest.mark.parametrize("form", ["text", "html"])
def test_names_stay_text(tmp_path, form):
    recorder, name = Recorder(), "</script><img src=x>\x1b[2J[bold]\udc80"
    for _ in range(20):
        recorder.alloc(MIB, stack(f"{name}.py:3:{name}"))
    done = run_letgo("report", save(recorder.snapshot(), tmp_path / "snapshot.pickle"), "--format", form)
    assert (done.returncode, "[bold]" in done.stdout, "\x1b" in done.stdout) == (1, True, False)
    assert form == "text" or "<img src=x>" not in done.stdout
