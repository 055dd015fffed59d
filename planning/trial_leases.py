"""A worker's lease on a trial. It is kept in the database, since a task may be lost or repeated, or a worker killed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from planning.models import Trial

PRESUMED_DEAD_AFTER = timedelta(seconds=90)
MOST_TRIES = 3
REPORT_EVERY_S = 1


class LeaseLost(Exception):
    """The trial has been cancelled, or another worker has taken it over."""


class TrialLease:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self._reported_at = self._progress = 0.0

    @classmethod
    def next(cls) -> "TrialLease | None":
        """Lease the oldest trial that is queued, or whose worker has stopped reporting. The latter starts over."""
        silent = Q(state=Trial.State.RUNNING, heard_at__lt=timezone.now() - PRESUMED_DEAD_AFTER)
        unheld = Trial.objects.filter(Q(state=Trial.State.QUEUED) | silent)
        for trial in unheld.order_by("pk"):
            unchanged = unheld.filter(pk=trial.pk, tries=trial.tries)
            if trial.tries >= MOST_TRIES:
                cause = f"Its worker was stopped {MOST_TRIES} times, perhaps for lack of memory. Try fewer days."
                unchanged.update(state=Trial.State.FAILED, failure=cause)
            elif unchanged.update(
                state=Trial.State.RUNNING, tries=trial.tries + 1, heard_at=timezone.now(), progress=0
            ):
                trial.tries += 1
                return cls(trial)
        return None

    def save(self, **fields: Any) -> None:
        held = Trial.objects.filter(pk=self.trial.pk, state=Trial.State.RUNNING, tries=self.trial.tries)
        if not held.update(heard_at=timezone.now(), **fields):
            raise LeaseLost

    @contextmanager
    def writing(self, **fields: Any) -> Iterator[None]:
        """What is written inside counts only if the trial is still this worker's."""
        with transaction.atomic():
            self.save(**fields)
            yield

    def report_progress(self, progress: float) -> None:
        if time.monotonic() >= self._reported_at + REPORT_EVERY_S:
            self._reported_at, self._progress = time.monotonic(), max(self._progress, progress)
            self.save(progress=self._progress)
