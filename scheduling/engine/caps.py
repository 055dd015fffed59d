"""Caps on the GPUs that an account's charged jobs hold at once."""

from typing import NamedTuple

from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.jobs import PendingJob
from scheduling.engine.records import Seconds
from scheduling.engine.state import State


class Excess(NamedTuple):
    account: AccountUsage
    gpus: int


def claimed_before(state: State, account: AccountUsage, moment: float) -> int:
    """The GPUs that charged jobs below an account run on, have held for them, or are promised before a moment."""
    later = (promise.pending for promise in state.reservations.promises.values() if promise.booking.starts_at >= moment)
    return account.held_gpus + account.pledged_gpus - sum(each.gpus for each in later if account in each.project.path)


def claimed_gpus(state: State, account: AccountUsage, pending: PendingJob) -> int:
    """What counts against a cap for this job. It may backfill a promise, if it can be made to leave in time."""
    return claimed_before(state, account, state.now + state.running.longest_notice_s + pending.span_s)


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
        if account.protected_gpus + pending.gpus > cap_gpus:
            protected = (run for group in state.running.groups_below(account) for run in group.protected.values())
            if sum(run.gpus for run in protected if run.gone_by(state.now) > moment) + pending.gpus > cap_gpus:
                return account
    return None
