"""What the callbacks share."""

import atexit
import os
import sys
from typing import Any

from letgo._report import Report
from letgo._session.job.block import JobBlock


class TrainingWatch:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        """The captures go to `folder`, $LETGO_FOLDER or a new folder in letgo-captures/."""
        self.report: Report | None = None  # of the last training, once it has ended
        self._folder = None if folder is None else os.fspath(folder)
        self._block: JobBlock | None = None

    def _begin(self) -> None:
        self._end_unannounced()
        self._block = JobBlock(self._folder)
        atexit.register(self._end_unannounced)

    def _end(self, error: BaseException | None = None) -> None:
        block, self._block = self._block, None
        atexit.unregister(self._end_unannounced)
        if block and block.is_watching:
            self.report = Report._of(block.close(error))
            print(self.report, file=sys.stderr)

    def _end_unannounced(self) -> None:
        """Trainer tells no callback of an exception."""
        self._end(vars(sys).get("last_value") or Exception())

    def __getstate__(self) -> dict[str, Any]:
        """Launchers that spawn pickle the callbacks."""
        return {**vars(self), "_block": None, "report": None}
