"""What letgo concludes: findings, the account, and what it could not see."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from letgo._model.exhibits import Exhibits
from letgo._model.peak import Edit, Peak

Kind = Literal[
    "cycle", "growth", "unknown_holder", "retained", "late_free", "oom", "fragmentation", "graph_pool", "peak"
]
Severity = Literal["error", "note"]
Evidence = Literal["observed", "inferred", "allocation"]
Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Culprit:
    file: str
    line: int
    function: str
    evidence: Evidence
    source: str = ""  # the line's text, where the file could be read
    caller: bool = False  # it is further up the stack of an allocating line


@dataclass(frozen=True)
class Hop:
    """One holder on a path, and the reference that leaves it. The last hop is what is held, and has no edge."""

    holder: str  # "frame of build()"
    edge: str = ""  # "local `activations`", ".history", "[*]"
    cut: bool = False
    location: str = ""  # "kernels.py:7"
    back_to: str = ""  # set where the edge closes a loop: "itself", or an earlier holder. The path goes on from here
    repeats: int = 1  # like holders folded into this hop


@dataclass(frozen=True)
class Link:
    """One reference of a path, for programs: where a Hop has words, this has names."""

    holder: str  # its type
    via: str  # "local", "attribute", "item", "value"
    name: str
    target: str  # its type
    cut: bool = False
    file: str = ""  # where the holder's class or code is defined
    line: int = 0


@dataclass(frozen=True)
class Finding:
    kind: Kind
    severity: Severity
    device: str
    bytes_held: int
    summary: str  # the headline: "4.0 MiB per call on cuda:0, in a cycle that only gc.collect() frees"
    fingerprint: str
    bytes_per_call: int | None = None
    unit: str = "call"  # or "step"
    bytes_freed_by_cut: int | None = None
    freed_by_gc: bool | None = None
    culprits: tuple[Culprit, ...] = ()
    path: tuple[Hop, ...] = ()
    expression: str = ""  # the path as Python, where it reads so: 'trainer.history[*]["loss"]'
    details: tuple[str, ...] = ()  # further sentences, each on its own line
    fix: str = ""
    ranks: tuple[int, ...] = (0,)
    cause: str = ""  # of an oom: see docs/verdicts.md
    holder: str = ""  # the summary without its amount: "kept by `history`"
    pattern: str = ""  # of the cut: "bound_method", "graph"
    cut_name: str = ""  # the variable, attribute or container at the cut
    links: tuple[Link, ...] = ()  # each loop or further path, and then the main path
    suppressed: bool = False
    bytes_saved: int | None = None  # of a peak: its fall once the edits are made
    edits: tuple[Edit, ...] = ()
    sure: bool = False  # the source or the whole run shows that the edits are harmless


@dataclass(frozen=True)
class Account:
    """One device's bytes. `lines` do not overlap, and add up to all that letgo knows to be in use."""

    allocated: int
    reserved: int
    lines: Mapping[str, int] = field(default_factory=dict)
    resident: int | None = None  # on the host, what the lines add up to without that of the children


@dataclass(frozen=True)
class Process:
    rank: int = 0
    host: str = ""
    pid: int = 0
    versions: Mapping[str, str] = field(default_factory=dict)
    world_size: int = 0  # 0 where it is unknown
    outer_places: tuple[tuple[int, int], ...] = ()  # the rank and world size of each launcher above it that had others
    local_size: int = 0  # how many ranks torchrun started on its node; 0 where it is unknown


@dataclass(frozen=True)
class Limit:
    """What letgo could not see here, and how to let it."""

    code: str
    message: str
    inconclusive: bool = False  # too little evidence to pass


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    account: Mapping[str, Account] = field(default_factory=dict)
    processes: tuple[Process, ...] = ()
    limits: tuple[Limit, ...] = ()
    subject: str = ""  # what was examined: "193 calls of build()"
    exhibits: Exhibits = field(default_factory=Exhibits)
    answers: bool = False  # it says why something is alive, and passes no judgement
    peaks: tuple[Peak, ...] = ()  # largest first
    steps: int = 0  # or calls; the most of any process
    about_peak: bool = False  # it was asked about the peak, and not about leaks

    @property
    def verdict(self) -> Verdict:
        if any(finding.severity == "error" for finding in self.findings):
            return "fail"
        return "inconclusive" if any(limit.inconclusive for limit in self.limits) else "pass"


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Errors first, then largest first. A peak's savings keep their order."""
    return tuple(sorted(findings, key=lambda one: (one.severity != "error", -one.bytes_held * (one.kind != "peak"))))


def fingerprint(*parts: str) -> str:
    """Name a cause. Parts must not depend on the run, rank, install path or line numbers."""
    return "1:" + hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:16]
