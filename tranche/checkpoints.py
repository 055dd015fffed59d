"""Telling Tranche, from inside a job, that the job has saved its work."""

import os
from pathlib import Path

from tranche.client import Client
from tranche.connection import ApiError

TIMEOUT_S = 3


def report_checkpoint() -> bool:
    """Whether Tranche was told. It never raises, and does nothing outside a job, so training goes on whatever happens.

    On plain hosts it needs no token. Elsewhere it uses TRANCHE_TOKEN, or the saved login.
    """
    try:
        if marker := os.environ.get("TRANCHE_CHECKPOINT_FILE"):
            Path(marker).touch()
        else:
            job_id = int(os.environ.get("TRANCHE_JOB_ID", ""))
            Client(timeout_s=TIMEOUT_S).report_checkpoint(job_id)
    except (ApiError, OSError, ValueError):
        return False
    return True
