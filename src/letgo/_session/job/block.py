"""Watches a part of the program as a job, from inside it."""

import os
from contextlib import ExitStack

from letgo._capture.backends.ledger.recording import start_ledger
from letgo._capture.identity import this_process
from letgo._capture.process import collector_off
from letgo._model.report import Report
from letgo._pipeline.analysis import suppress
from letgo._pipeline.ranks import merge
from letgo._render.limits import ALREADY_WATCHED, NO_RECORD
from letgo._session import marks
from letgo._session.job.conclusion import conclude, reports_to_merge
from letgo._session.job.folder import new_job
from letgo._session.job.watcher import JobWatcher
from letgo._session.project import project_suppressions


class JobBlock:
    def __init__(self, folder: str | None) -> None:
        """Starts watching, unless the process has a watcher."""
        self._suppressions = project_suppressions()
        self._watcher: JobWatcher | None = None
        self._undo = ExitStack()
        if not marks.watched:
            self._watcher = JobWatcher(new_job(folder or os.environ.get("LETGO_FOLDER")), "unsupervised", is_main=True)
            start_ledger()
            self._watcher.start()
            marks.watched = True
            self._undo.callback(vars(marks).update, watched=False, marked=marks.marked)

    @property
    def is_watching(self) -> bool:
        return self._watcher is not None

    def close(self, error: BaseException | None) -> Report:
        """`error` is the exception that ended the block."""
        if self._watcher is None:
            return Report(processes=(this_process(),), limits=(ALREADY_WATCHED,))
        with self._undo:
            self._watcher.finish(error)
        with collector_off():
            if not (captures := self._watcher.session.recorder.captures):
                return Report(processes=(this_process(),), limits=(NO_RECORD,))
            return suppress(merge(reports_to_merge([(conclude(captures), captures[-1])], ())), self._suppressions)
