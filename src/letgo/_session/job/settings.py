"""What `run` and `exec` tell the processes that they watch."""

import os
from dataclasses import dataclass

DEFAULT_FOLDER = "letgo-captures"
REQUEST_FILE = "capture-now"  # touching it asks every process for a capture


@dataclass(frozen=True)
class Settings:
    folder: str
    job: str = "job"  # begins the name of each file
    supervisor: int = 0  # its process id
    leader: int = 0  # under LETGO_WATCH, the process that began the job
    step: str = ""  # MODULE:FUNCTION
    guard: int = 0  # the budget, if there is to be a guard
    guard_every: int = 0
    signal: int = 0  # asks the supervisor for captures; 0 for none
    max_pause: float = 10.0
    inbox: str = ""  # the address at which the supervisor takes records that the disk will not

    @property
    def ledger_folder(self) -> str:
        """A ledger's name does not say whose it is, and other runs or nodes may share the folder."""
        return os.path.join(self.folder, f"{self.job}-ledgers")
