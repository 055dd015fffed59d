"""The state of one attempt and its pods, as the journal keeps it."""

import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class EndCause(StrEnum):
    """Why an attempt is ending, when Tranche did not ask for it."""

    REFUSED = "refused"
    DEFERRED = "deferred"
    """Nothing has been bound, for a reason that may pass."""
    STALLED = "stalled"
    """A kubelet has taken on its pods, and cannot start their containers."""
    FAILED = "failed"
    LOST = "lost"
    DISRUPTED = "disrupted"
    DELETED = "deleted"
    TIMED_OUT = "timed-out"
    COMPLETED = "completed"
    """The role that ends it has succeeded, or its controller has taken the exit of its pods for success."""


@dataclass(slots=True)
class Replica:
    name: str
    node: str
    uid: str = ""
    """Empty until a pod that the launcher creates is known to exist."""
    is_bound: bool = False
    ended_s: int | None = None
    leave_by_s: int | None = None
    """What its pod was last told."""
    is_being_failed: bool = False
    """Its pod has been told to end, and is not deleted."""
    has_run: bool = False
    stuck_since_s: int | None = None
    was_failed_by_cluster: bool = False
    """Its pod is still to be taken from its controller, which would count that failure."""
    has_succeeded: bool = False
    """It has exited with status 0, if only to obey a notice."""
    has_finished: bool = False
    """It has done so unasked."""
    said_done: bool = False
    taken_from: str = ""
    """The uid of the controller that has not seen its end."""
    place: str = ""
    role: str = ""
    joined_s: int | None = None
    """Set for a latecomer, of which Tranche does not know."""


@dataclass(slots=True)
class Progress:
    """It is kept as `Stay.handle`."""

    begun_s: int
    namespace: str = ""
    replicas: list[Replica] = field(default_factory=list)
    ends_with: str = ""
    """The role whose success is the attempt's, if not all must succeed."""
    is_committed: bool = False
    """Binding has begun. From then on the only way back is to delete the pods."""
    ending: str = ""
    message: str = ""
    exit_code: int | None = None
    leave_by_s: int | None = None
    is_partly_done: bool = False
    """One of its pods has succeeded, so any that replace the others are fewer, and a new job."""
    is_given_up: bool = False
    """Nothing will replace its pods."""
    emptied_at: float = 0
    """When the launcher first saw that all its pods had ended."""

    @classmethod
    def from_json(cls, handle: dict[str, Any]) -> "Progress":
        replicas = [Replica(**each) for each in handle.get("replicas", ())]
        parsed: dict[str, Any] = {"begun_s": int(time.time()), **handle, "replicas": replicas}
        return cls(**parsed)

    @property
    def is_bound(self) -> bool:
        return bool(self.replicas) and all(each.is_bound for each in self.replicas)

    @property
    def could_not_start(self) -> bool:
        return self.ending in (EndCause.REFUSED, EndCause.STALLED)

    @property
    def is_done(self) -> bool:
        """One replica may speak for all, as long as none of the others was cut short."""
        deciding = [each for each in self.replicas if self.ends_with in ("", each.role)]
        if not deciding or self.ending == EndCause.FAILED or not all(each.has_succeeded for each in deciding):
            return False
        return any(each.said_done for each in deciding) or all(each.has_finished for each in deciding)
