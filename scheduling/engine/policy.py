"""The engine's settings. docs/reference/policy.md says what each does to a job."""

from dataclasses import dataclass

from scheduling.engine.records import Seconds

MINUTE = 60
HOUR = 3600
DAY = 24 * HOUR
NODE_GPUS = 8
"""What a node usually has. Room for a job of this size seldom comes free by itself."""


@dataclass(frozen=True, slots=True)
class Policy:
    half_life_s: Seconds = DAY
    """Past use and past entitlement count half after this long."""
    margin: float = 0.1
    """An account is clearly behind another when its score is higher by this fraction."""
    reclaims: bool = True
    """Whether a project may take unprotected GPUs from other accounts."""
    handicap: int = 4
    """In its project's line, each GPU-hour of protection puts a job back by so many hours."""
    longest_handicap_s: Seconds = 12 * HOUR
    takes_turns: bool = True
    """Whether a job that has waited may displace work that it does not outrank, after the waits below."""
    first_turn_after_s: Seconds = 10 * MINUTE
    """A job that has never run: its project's work of equal priority and at least twice its size."""
    turn_after_s: Seconds = 6 * HOUR
    """Any charged job: its project's work of equal priority and at least its size."""
    single_turn_after_s: Seconds = 30 * MINUTE
    """The same, for a job of one GPU that has never run."""
    free_turn_after_s: Seconds = 12 * HOUR
    """A free job: free work that has run for `free_slice_s`, of its own project or of one that holds more."""
    free_slice_s: Seconds = HOUR
    max_promises: int = 24
    promise_after_s: Seconds = 2 * HOUR
    """A job of one replica waits this long for a promise, unless it fills a node and its project is owed."""
    debug_buffer_share: float = 0.02
    debug_buffer_gpus: int = 4
    """The most of a cluster that is kept idle for debugging, as a share and in all."""
    debug_uses_per_hour: float = 0.5
    """A GPU is kept idle for debugging while debug jobs need it at least this often."""
    clear_node_share: float = 0.05
    """A node is kept clear of protection for debugging only if it is at most this share of the cluster."""
    few_clear_nodes: int = 8
    """With more nodes than this free of protection, one will be left by chance."""
    overdue_s: Seconds = 5 * MINUTE
    """Nobody counts on the GPUs of a job that is this late in leaving."""
    review_s: Seconds = 5 * MINUTE
    """Scores drift, so a queue is looked at this often in any case. A costly search is repeated no sooner."""
