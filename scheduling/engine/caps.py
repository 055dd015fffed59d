"""Caps on the GPUs that an account's charged jobs hold at once."""

from typing import NamedTuple

from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.jobs import PendingJob, Stage
from scheduling.engine.records import Seconds
from scheduling.engine.state import State


class Excess(NamedTuple):
    account: AccountUsage
    gpus: int


def promised_from(state: State, account: AccountUsage, moment: float) -> int:
    """The GPUs that are promised to jobs below an account, for then or later."""
    promises = state.reservations.promises.values()
    return sum(p.pending.gpus for p in promises if p.booking.starts_at >= moment and account in p.pending.project.path)


def claimed_gpus(state: State, account: AccountUsage, pending: PendingJob) -> int:
    """What counts against a cap for this job. It may backfill a promise, if it can be made to leave in time."""
    gone_by = state.now + state.running.longest_notice_s + pending.span_s
    return account.held_gpus + account.pledged_gpus - promised_from(state, account, gone_by)


def cap_in_the_way(state: State, pending: PendingJob) -> Excess | None:
    """The cap that a job in the queue would pass by most."""
    worst = None
    for account, cap_gpus in () if pending.free else pending.project.caps:
        excess = claimed_gpus(state, account, pending) + pending.gpus - cap_gpus
        if excess > 0 and (worst is None or excess > worst.gpus):
            worst = Excess(account, excess)
    return worst


def is_within_caps_now(pending: PendingJob) -> bool:
    """For a job with a hold or a promise, whose victims may not have left yet."""
    caps = pending.project.caps
    return pending.free or all(account.held_gpus + pending.gpus <= cap_gpus for account, cap_gpus in caps)


def cap_that_is_full_at(state: State, pending: PendingJob, moment: Seconds) -> AccountUsage | None:
    """A cap that protected work fills too far for a job to start by then."""
    for account, cap_gpus in pending.project.caps:
        staying = sum(
            run.gpus
            for run in state.running.jobs.values()
            if run.stage is Stage.PROTECTED and not run.free
            if account in run.project.path and run.gone_by(state.now) > moment
        )
        if staying + pending.gpus > cap_gpus:
            return account
    return None
