"""Which rank a process has, and which processes a report keeps. test_launchers.py has the launchers themselves."""

import os

import pytest

from letgo._capture import identity
from letgo._model.job_state import JobState
from letgo._model.report import Finding, Process, Report
from letgo._pipeline.merging import Member, reports_of_runs
from letgo._pipeline.ranks import merge, verdict_on_node

# As Slurm 22.05, Open MPI 4.1 and MPICH 4.0 set them.
BATCH = "SLURM_PROCID=0 SLURM_NTASKS=4"
STEP = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2"


@pytest.mark.parametrize(
    ("variables", "places"),
    [
        ("", [(0, 0)]),
        (BATCH, [(0, 1)]),
        (f"{BATCH} SLURM_STEP_NUM_TASKS=3", [(0, 3)]),
        (f"{BATCH} SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=40000", [(0, 1)]),
        (STEP, [(1, 2)]),
        (f"{STEP} RANK=3 WORLD_SIZE=4", [(3, 4), (1, 2)]),
        (f"{STEP} PMI_RANK=1 PMI_SIZE=2", [(1, 2)]),
        (f"{STEP} PMI_RANK=5 PMI_SIZE=8", [(5, 8), (1, 2)]),
        (f"{BATCH} OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4", [(2, 4), (0, 1)]),
        ("RANK=-1 WORLD_SIZE=many", [(0, 0)]),
    ],
)
def test_the_innermost_launcher_gives_the_rank(monkeypatch, variables, places):
    monkeypatch.setattr(identity, "_group_place", None)
    for name in [name for name in os.environ if name.startswith(("SLURM", "OMPI", "PMI", "RANK", "WORLD"))]:
        monkeypatch.delenv(name)
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))
    process = identity.this_process()
    assert [(process.rank, process.world_size), *process.outer_places] == places


def member(job, pid, place, outer=None, steps=25, finding=None, span=(1, 9)):
    process = Process(place[0], job, pid, world_size=place[1], outer_places=(outer,) if outer else ())
    findings = (Finding("growth", finding, "cpu", 1, "", f"1:{pid}", ranks=(place[0],)),) if finding else ()
    return Member(Report(findings, processes=(process,)), JobState(job, str(pid), began=span[0], steps=steps), span[1])


def merged(*members):
    report = merge(reports_of_runs(members, {}))
    ranks = {process.pid: process.rank for process in report.processes}
    return ranks, [finding.ranks for finding in report.findings], {limit.code for limit in report.limits}


def node(number, ranks, size, finding=None, **keywords):
    """torchrun's agent, as one of srun's two tasks, and its workers."""
    job, task = f"{number}{keywords}", (number, 2)
    workers = [member(job, rank, (rank, size), task * (task != (rank, size)), **keywords) for rank in ranks]
    return [member(job, 100 + number, task, **keywords | {"steps": 0}, finding=finding), *workers]


@pytest.mark.parametrize("steps", [25, 0])
def test_an_agent_is_no_rank(steps):
    nodes = [*node(0, [0, 1], 4, steps=steps), *node(1, [2, 3], 4, steps=steps)]
    assert merged(*nodes) == ({0: 0, 1: 1, 2: 2, 3: 3}, [], set())


def test_an_agent_does_not_stand_in_for_a_missing_rank():
    assert merged(*node(0, [1], 2)) == ({1: 1}, [], {"missing_ranks"})
    ranks, _, limits = merged(*node(0, [0], 3), *node(1, [], 3))
    assert ranks == {0: 0, 101: 3} and "missing_ranks" in limits


@pytest.mark.parametrize("severity", ["error", "note"])
def test_an_agents_finding_is_kept_and_put_on_no_rank(severity):
    ranks, findings, limits = merged(*node(0, [0, 1], 4), *node(1, [2, 3], 4, finding=severity))
    assert (ranks[101], findings, limits) == (4, [(4,)], {"numbered"})


@pytest.mark.parametrize("place", [(0, 0), (0, 1), (1, 2)])
def test_runs_at_the_same_time_are_all_kept(place):
    ranks, findings, limits = merged(member("a", 1, place, finding="error", span=(1, 5)), member("b", 2, place))
    assert len(ranks) == 2 and len(findings) == 1 and "earlier_runs" not in limits


def test_nodes_whose_clocks_differ_are_one_job():
    assert merged(*node(0, [0, 1], 4), *node(1, [2, 3], 4, span=(101, 109)))[2] == set()


def test_no_node_of_an_earlier_job_fills_a_gap_in_the_latest():
    earlier = [*node(0, [0, 1], 4), *node(1, [2, 3], 4)]
    assert merged(*earlier, *node(0, [0, 1], 4, span=(11, 19))) == ({0: 0, 1: 1}, [], {"earlier_runs", "missing_ranks"})


@pytest.mark.parametrize(
    ("local_size", "tasks", "verdict"),
    [(2, 0, "pass"), (0, 2, "pass"), (3, 2, "inconclusive"), (0, 1, "inconclusive")],
)
def test_a_node_answers_only_for_the_ranks_that_its_command_started(local_size, tasks, verdict):
    report = merge([Report(processes=(Process(rank, world_size=6, local_size=local_size),)) for rank in (0, 1)])
    assert (report.verdict, verdict_on_node(report, Process(world_size=tasks))) == ("inconclusive", verdict)
