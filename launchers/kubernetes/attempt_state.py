"""What the steps of one attempt share: its record in the journal, its pods and its gang."""

import math
import time
from copy import deepcopy
from dataclasses import asdict
from functools import partial

from launchers.journal import Journal, Stay
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.gangs import Gang, Gangs
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.progress import EndCause, Progress, Replica
from launchers.kubernetes.workloads import WorkloadEnd

SURVIVORS_GRACE_S = 30
LONGEST_TOLERATION_S = 3600
_ORDERLY = (EndCause.DISRUPTED, EndCause.DELETED, EndCause.TIMED_OUT)


class AttemptState:
    def __init__(self, stay: Stay, journal: Journal, view: View, gangs: Gangs) -> None:
        self.stay, self.journal, self.view, self.gangs = stay, journal, view, gangs
        self.key = stay.decision.job.key
        """Empty if the job was submitted to Tranche, and its pods are the launcher's own."""
        self.progress = Progress.from_json(stay.handle)
        self.next_ask_s = 0.0
        """When its controller may next be asked whether it has ended, by the monotonic clock."""
        self._saved: object = None

    @property
    def gang(self) -> Gang | None:
        return self.gangs.all.get(self.key)

    @property
    def was_told(self) -> bool:
        """Whether Tranche has told it to leave."""
        return self.stay.leave_by_s is not None

    @property
    def leave_by_s(self) -> int | None:
        """Set once it is ending, for whatever cause."""
        return min(filter(None, (self.stay.leave_by_s, self.progress.leave_by_s)), default=None)

    def end(self, cause: EndCause, message: str, *, overrules: bool = False) -> None:
        """Record why it ends. Only the first cause is kept, since later failures of its pods follow from it."""
        if self.leave_by_s is None or overrules:
            notice_s = self.stay.decision.notice_s
            by_s = math.ceil(time.time()) + (notice_s if cause in _ORDERLY else min(notice_s, SURVIVORS_GRACE_S))
            self.progress.ending, self.progress.message = cause, message
            self.progress.leave_by_s = min(by_s, self.progress.leave_by_s or by_s)

    def find(self, replica: Replica) -> Pod | None:
        return self.view.find(self.progress.namespace, replica.name, replica.uid)

    def is_on_dead_node(self, replica: Replica, pod: Pod) -> bool:
        """A job that would lose all its work waits for a silent node as long as it would without Tranche."""
        is_patient = self.key and not self.stay.decision.job.resumable and self.leave_by_s is None
        wait_s = min(pod.bears_silence_s, LONGEST_TOLERATION_S) if is_patient else 0
        return replica.is_bound and self.view.fleet.is_dead(replica.node, wait_s)

    def verdict(self) -> WorkloadEnd | None:
        """Why a controller of its pods will not replace them, if one has decided so."""
        if not (gang := self.gang):
            return None
        indexes = [int(each.place) for each in self.progress.replicas if each.place.isdecimal()]
        ask = partial(self.view.workloads.verdict_on, self.progress.namespace, indexes=indexes)
        # A JobSet that has ended deletes its Jobs.
        if of_parent := next(filter(None, map(ask, gang.parents)), None):
            return of_parent
        verdicts = [ask(each) if each.counts_pods else None for each in gang.controllers if each not in gang.parents]
        # That one role is complete says nothing of the others.
        return next((each for each in verdicts if each and (each.cause != EndCause.COMPLETED or all(verdicts))), None)

    def save(self) -> None:
        state = self.stay.started_s, self.stay.connect, self.progress
        if state != self._saved:
            self.stay.handle, self._saved = asdict(self.progress), deepcopy(state)
            self.journal.save(self.stay)
