"""Each account's score, with the figures that make it."""

import math
from typing import NamedTuple

from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.records import AccountId
from scheduling.engine.state import State


class Score(NamedTuple):
    """A tuple, since a large cluster's thousands are unpickled for each page."""

    value: float | None
    """Recent use and unused protection, over recent entitlement. None for an account with no entitlement now."""
    used_gpu_seconds: int
    protected_gpu_seconds: int
    entitled_gpu_seconds: int
    held_gpus: int
    free_gpus: int
    entitled_gpus: float
    yields: bool
    """It has spent its budget, and ranks behind all who have not."""


def scores(state: State) -> dict[AccountId, Score]:
    return {account.id: _score(account, state) for account in state.accounts.by_id.values()}


def _score(account: AccountUsage, state: State) -> Score:
    protected = round(account.counted_protection(state.now))
    is_entitled = account.score < math.inf
    entitled = 1 / account.score_per_gpu_second if is_entitled else 0
    return Score(
        value=account.score if is_entitled else None,
        used_gpu_seconds=round(account.score * entitled - protected) if is_entitled else 0,
        protected_gpu_seconds=protected,
        entitled_gpu_seconds=round(entitled),
        held_gpus=account.held_gpus,
        free_gpus=account.free_gpus,
        entitled_gpus=account.entitled_gpus,
        yields=account.yields,
    )
