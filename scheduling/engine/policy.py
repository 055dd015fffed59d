"""The engine's settings. docs/reference/policy.md says what each does to a job."""

from dataclasses import dataclass

from scheduling.engine.records import Seconds

MINUTE = 60
HOUR = 3600
DAY = 24 * HOUR


@dataclass(frozen=True, slots=True)
class Policy:
    half_life_s: Seconds = DAY
    """Past use and past entitlement count half after this long."""
    margin: float = 0.1
    """An account ranks clearly behind another when its score is higher by this fraction."""
    reclaims: bool = True
    """Whether a project may preempt other projects' charged jobs."""
    takes_turns: bool = True
    """Whether a job that has waited may preempt its equals."""
    first_start_lead_s: Seconds = 12 * HOUR
    """In its project's line, a job that has never been preempted ranks as if it had come this much earlier."""

    first_patience: float = 0.5
    """Before its first start, a job waits so many GPU-seconds for each one that its victims would lose."""
    later_patience: float = 10
    """The same for a job that has been preempted itself, and for a free job."""
    turn_patience: float = 4
    """A charged job is so many times as patient with equals in its own project."""
    review_s: Seconds = 5 * MINUTE
    """Every waiting job looks for charged victims once in this time."""
    new_for_s: Seconds = 3
    """So does a job that has come since the last cycle, or so shortly before it that it may not have been seen."""

    max_promises: int = 24
    promise_after_s: Seconds = 2 * HOUR
    """A job of one replica that its project is not owed waits this long before it is promised a start."""
    headroom_share: float = 0.02
    headroom_gpus: int = 8
    """No free job starts unless more than this share of a cluster, or so many GPUs, are idle."""
    wary_after: int = 20
    """A free job needs twice the headroom once it has been preempted twice this often, and so on."""
    debug_node_share: float = 0.05
    """One node is kept clear of protection for debugging, if it is at most this share of the cluster."""
    debug_memory_s: Seconds = 3 * DAY
    """It is kept for this long after a debug job has started."""
    overdue_s: Seconds = 5 * MINUTE
    """Nobody counts on the GPUs of a job that is this late in leaving."""
