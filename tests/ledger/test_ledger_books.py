"""The ledger's bookkeeping, in programs that are not Python."""

import os
import subprocess
from pathlib import Path

import pytest
from support import MIB, ROOT

from letgo._launch.injection import injection_environment, injection_limits
from letgo._pipeline.ledgers import analyze_ledger

KIB = 1 << 10


def live(ledger):
    return sorted((site.kind, site.device, site.size) for site in ledger.sites if site.size)


def test_every_kind_of_allocation_is_entered(machine):
    expected = [("plain", 0, 1), ("plain", 0, 2), ("managed", 0, 3), ("pooled", 0, 4), ("pooled", 0, 5)]
    expected += [("pooled", 0, 9), ("pinned", -1, 6), ("pinned", -1, 7), ("pinned", -1, 8)]
    ledger = machine.ledger("kinds")
    assert live(ledger) == sorted((kind, device, size * MIB) for kind, device, size in expected)
    assert len({site.pool for site in ledger.sites if site.kind == "pooled"}) == 2


def test_every_kind_of_allocation_is_struck_out(machine):
    ledger = machine.ledger("kinds_freed")
    assert live(ledger) == [("plain", 0, 64 * MIB)]
    assert sum(site.allocations for site in ledger.sites) == 10
    assert len(ledger.readings[0].pools) == 1


def test_physical_memory_lives_while_it_has_a_handle_or_a_mapping(machine):
    assert live(machine.ledger("virtual")) == [("physical", 0, 24 * MIB), ("physical", 0, 32 * MIB)]


def test_failed_calls_change_nothing(machine):
    ledger = machine.ledger("failures")
    assert live(ledger) == [("plain", 0, 4 * MIB)]
    assert [(site.failures, site.failed_size) for site in ledger.sites if site.failures] == [(1, MIB << 24)]


def test_a_context_takes_its_blocks_with_it_but_not_the_pooled_ones(machine):
    assert live(machine.ledger("contexts")) == [("plain", 0, 2 * MIB), ("pooled", 0, 8 * MIB)]


def test_a_captured_allocation_is_not_live_and_the_capture_survives(machine):
    assert live(machine.ledger("graph")) == [("plain", 0, 2 * MIB)]


def test_threads_that_reuse_each_others_addresses(machine):
    assert live(machine.ledger("threads", SIMULATED_RACES="1")) == [("plain", 0, 400 * 64 * KIB)]


def test_torchs_allocator_is_told_from_other_callers_of_the_same_function(machine):
    sites = machine.ledger("tensors").sites
    assert sorted((site.allocator, site.size) for site in sites) == [("", 200 * MIB), ("torch", 100 * MIB)]


def test_a_forked_child_leaves_the_file_to_its_parent(machine):
    assert live(machine.ledger("forks")) == [("plain", 0, 2 * MIB), ("plain", 0, 4 * MIB)]


def test_the_file_survives_sigkill(machine):
    ledger = machine.ledger("killed", status=-9)
    assert live(ledger) == [("plain", 0, 2000 * 128 * KIB)]
    assert "ledger_unfinished" in [limit.code for limit in analyze_ledger(ledger).limits]


def test_a_folder_that_cannot_be_written_costs_one_warning(simulated):
    done = simulated.run(simulated.built / "programs", "kinds", LETGO_LEDGER_FOLDER=str(simulated.folder / "gone"))
    assert done.stderr == "letgo: cannot write the CUDA ledger: No such file or directory\n"


def test_a_file_size_limit_does_not_kill_the_program(simulated):
    done = simulated.run("sh", "-c", 'ulimit -f 1; exec "$0" kinds', simulated.built / "programs")
    assert "File too large" in done.stderr


@pytest.mark.parametrize(
    ("env", "code", "words"),
    [
        ({"LETGO_CUPTI": "/no/such/libcupti.so"}, "no_cupti", "no libcupti was found"),
        ({"NSYS_PROFILING_SESSION_ID": "1"}, "ledger_aside", "Nsight Systems"),
    ],
)
def test_a_ledger_that_could_not_record_does_not_pass(simulated, env, code, words):
    report = analyze_ledger(simulated.ledger("never_freed", **env))
    assert (report.verdict, report.limits[0].code) == ("inconclusive", code)
    assert words in report.limits[0].message


def test_another_tools_injection_is_left_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_INJECTION64_PATH", "/opt/tool/libToolsInjection64.so")
    assert injection_environment(tmp_path) == {}
    assert "libToolsInjection64.so" in injection_limits()[0].message


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_under_sanitizers_with_small_tables(make_machine, sanitizer):
    limits = "-DMAX_SITES=64", "-DMAX_ENTRIES=1024"
    machine = make_machine(f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", *limits)
    options = {"SIMULATED_RACES": "1", "ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "atexit_sleep_ms=0"}
    expected = {"threads": 400 * 64 * KIB, "kinds_freed": 64 * MIB, "virtual": 56 * MIB, "contexts": 10 * MIB}
    expected |= {"failures": 4 * MIB, "tensors": 300 * MIB, "collected_now_and_then": 0, "many_stacks": 1024 * KIB}
    for program, size in expected.items():
        ledger = machine.ledger(program, **options)
        assert sum(site.size for site in ledger.sites) == size, program
        next(machine.folder.glob("*.ledger")).unlink()
    # Stacks past the limit share a site and keep their bytes; blocks past the limit are counted, and reported.
    assert (len(ledger.sites), ledger.sites[-1].count, ledger.sites[-1].frames) == (64 + 1, 1024 - 64, ())
    assert ledger.dropped == 9000 - 1024
    assert analyze_ledger(ledger).verdict != "pass"


def test_the_declarations_agree_with_nvidias_headers():
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    folders = [home / "include", home / "extras" / "CUPTI" / "include"]
    if not any((folder / "cupti.h").exists() for folder in folders):
        pytest.skip("needs the CUDA toolkit's headers")
    includes = [f"-I{folder}" for folder in (*folders, ROOT / "native" / "ledger")]
    source = Path(__file__).with_name("headers.c")
    done = subprocess.run(["cc", "-fsyntax-only", *includes, source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
