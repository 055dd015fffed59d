"""The automatic refund for work that is lost to a node's fault or an emergency stop.

Refunds by hand are in `governance/manual_refunds.py`. Both kinds reverse their charges through `budgets/reversals.py`.
"""

from datetime import datetime

from budgets import clock
from scheduling.clusters.contracts import Contracts
from scheduling.models import Attempt


def refundable_s(attempt: Attempt, ended_at: datetime, contracts: Contracts) -> int:
    """The charged seconds since the attempt's last checkpoint, up to its project's longest protection."""
    if not attempt.charged_from:
        return 0
    saved_at = max(attempt.charged_from, attempt.checkpointed_at or attempt.charged_from)
    lost_s = max(0, clock.seconds_between(saved_at, ended_at))
    return min(lost_s, contracts.of(attempt.job.project_id).longest_protection_s)
