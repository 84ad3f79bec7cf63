"""The program that reports on a job under LETGO_WATCH, as its first process exits: FOLDER JOB STATUS."""

import argparse
import sys

from letgo._cli.job import report_on_job
from letgo._launch.closing import Closing
from letgo._session.job.settings import Settings

if __name__ == "__main__":
    folder, job, status = sys.argv[1:]
    as_text = argparse.Namespace(format="text", output=None)
    report_on_job(Settings(folder, job), Closing(folder, job), int(status), (), as_text)
