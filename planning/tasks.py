"""Trials run on a queue of their own."""

from celery import shared_task

from planning.runner import run_next


@shared_task
def run_trials() -> None:
    """One trial at a time, so that other slow work gets its turn between two."""
    run_next()
