"""Taking one attempt's pods from creation to deletion.

Each step is worked out afresh from the journal and the pods, so a launcher can be killed between any two.
"""

import logging
import math
import secrets
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from formats.kubernetes.gpus import NVIDIA
from launchers.journal import Journal, Stay
from launchers.kubernetes import actions, pod_secrets, submitted
from launchers.kubernetes.api import KubernetesRefusal
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.gangs import Gangs
from launchers.kubernetes.pod_requests import Unacceptable
from launchers.kubernetes.pods import Pod, pod_path, read_pod
from launchers.kubernetes.resources import Amounts
from launchers.protocol import EventKind

BOUND_WITHIN_S = 60
RUNNING_WITHIN_S = 600
FIRST_CONTAINER_WITHIN_S = 1800
"""A pod's status does not tell a volume that will never mount from a large image that is still being pulled."""
SURVIVORS_GRACE_S = 30
CANCELLED_WITHIN_S = 10
RETRY_AFTER_S = 2
SHELL = "sh -c 'command -v bash >/dev/null && exec bash; exec sh'"

log = logging.getLogger(__name__)


class EndCause(StrEnum):
    """Why an attempt is ending, when Tranche did not ask for it."""

    REFUSED = "refused"
    FAILED = "failed"
    LOST = "lost"
    DISRUPTED = "disrupted"
    DELETED = "deleted"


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


@dataclass(slots=True)
class Progress:
    """The attempt's state, which the journal keeps as `Stay.handle`."""

    begun_s: int
    namespace: str = ""
    replicas: list[Replica] = field(default_factory=list)
    is_committed: bool = False
    """Binding has begun. From then on the only way back is to delete the pods."""
    ending: str = ""
    message: str = ""
    exit_code: int | None = None
    leave_by_s: int | None = None
    is_partly_done: bool = False
    """One of its pods has succeeded, so any that replace the others are fewer, and a new job."""


class PodAttempt:
    def __init__(self, stay: Stay, journal: Journal, view: View, gangs: Gangs, default_image: str) -> None:
        self.stay, self._journal, self._view, self._gangs = stay, journal, view, gangs
        self._job, self._api, self._default_image = stay.decision.job, view.api, default_image
        handle: Any = stay.handle or {"begun_s": int(time.time()), "replicas": []}
        self.progress = Progress(**handle | {"replicas": [Replica(**each) for each in handle["replicas"]]})
        self._retry_at, self._trouble = 0.0, ""
        self._saved: object = None

    @property
    def is_settled(self) -> bool:
        """Whether it is running and has no step to take until the cluster changes or time passes."""
        return self.stay.started_s is not None and self._leave_by_s is None

    def tell_to_leave(self, within_s: int) -> None:
        by_s = math.ceil(time.time()) + within_s if within_s else int(time.time())
        if self.stay.leave_by_s is None or by_s < self.stay.leave_by_s:
            self.stay.leave_by_s = by_s
            self._journal.save(self.stay)

    def advance(self) -> None:
        try:
            self._follow()
            if time.monotonic() < self._retry_at:
                return
            if self._leave_by_s is None and not self._is_bound:
                self._launch()
            if self._leave_by_s is not None:
                self._clear_out()
            self._close_if_over()
        except KubernetesRefusal as refusal:
            # One namespace's trouble does not hold up the others.
            if str(refusal) != self._trouble:
                log.warning("Attempt %d is held up, and will be tried again: %s", self.stay.attempt, refusal)
            self._retry_at, self._trouble = time.monotonic() + RETRY_AFTER_S, str(refusal)
        finally:
            self._save()

    def _launch(self) -> None:
        is_late = time.time() > self.progress.begun_s + BOUND_WITHIN_S
        try:
            if pods := self._claim() if self._job.key else self._create():
                self._bind(pods)
            elif is_late or (self._job.key not in self._gangs.all and not self._gangs.is_stale):
                raise Unacceptable("Its pods are not waiting in the cluster.")
        except Unacceptable as error:
            self._end(EndCause.REFUSED, str(error))
        except KubernetesRefusal as refusal:
            if refusal.may_pass and not is_late:
                raise
            self._end(EndCause.REFUSED, f"Kubernetes refused it: {refusal}")

    def _claim(self) -> list[Pod]:
        progress, key = self.progress, self._job.key
        if progress.replicas:
            return [self._require(each) for each in progress.replicas]
        pods, nodes = self._gangs.pods(key), self.stay.decision.nodes
        if len(pods) != len(nodes) or self._gangs.all[key].attempt not in (None, self.stay.attempt):
            return []
        self._gangs.occupy(key, self.stay.attempt)
        progress.namespace = pods[0].namespace
        progress.replicas = [Replica(pod.name, node, pod.uid) for pod, node in zip(pods, nodes, strict=True)]
        return pods

    def _create(self) -> list[Pod]:
        progress, decision = self.progress, self.stay.decision
        if not progress.replicas:
            # Nobody can guess these names, so a pod that has one is this attempt's.
            stem = f"tranche-{self._job.id}-{secrets.token_hex(4)}"
            progress.namespace = submitted.namespace_for(self._job)
            progress.replicas = [Replica(f"{stem}-{rank}", node) for rank, node in enumerate(decision.nodes)]
            self._save()
        names, pods = [each.name for each in progress.replicas], []
        for rank, replica in enumerate(progress.replicas):
            if replica.uid:
                pods.append(self._require(replica))
                continue
            node = self._view.fleet.nodes.get(replica.node)
            resource = node.gpu_resource if node else NVIDIA
            body = submitted.manifest(decision, names, rank, gpu_resource=resource, default_image=self._default_image)
            pods.append(read_pod(self._api.call("POST", pod_path(progress.namespace), body)))
            replica.uid = pods[-1].uid
        pod_secrets.create_for(self._api, decision, pods)
        return pods

    def _bind(self, pods: list[Pod]) -> None:
        unbound = [(each, pod) for each, pod in zip(self.progress.replicas, pods, strict=True) if not each.is_bound]
        added: dict[str, Amounts] = defaultdict(Amounts)
        for replica, pod in unbound:
            taken = self._view.taken(replica.node) + added[replica.node]
            if objection := self._view.fleet.objection(pod, replica.node, self._job.labels, taken):
                raise Unacceptable(objection)
            added[replica.node] += pod.requests
        decision, token = self.stay.decision, ""
        if self._job.key and decision.attempt_token:
            token = pod_secrets.sealed_token(self._api, decision, self.progress.namespace)
        if not self.progress.is_committed:
            # A binding cannot be taken back, so first see that all of them would be accepted.
            for replica, pod in unbound:
                actions.bind(self._api, pod, replica.node, decision, token, only_tries=True)
            self.progress.is_committed = True
            self._save()
        for replica, pod in unbound:
            try:
                actions.bind(self._api, pod, replica.node, decision, token)
            except KubernetesRefusal as refusal:
                # An earlier call may have got through, and its answer not.
                if refusal.status != 409 or read_pod(self._api.call("GET", pod.path)).node != replica.node:
                    raise
            replica.is_bound = True
            self._view.assume(replace(pod, node=replica.node))

    def _follow(self) -> None:
        """Update the attempt from the state of its pods."""
        now, found, vanished = int(time.time()), [], []
        for replica in self.progress.replicas:
            if replica.ended_s is None:
                if pod := self._find(replica):
                    replica.uid, replica.is_bound = pod.uid, replica.is_bound or pod.node == replica.node
                    found.append((replica, pod))
                elif replica.uid:
                    vanished.append(replica)
        if self.stay.started_s is None and self._is_bound:
            self._see_start([pod for _, pod in found], now)
        # Until then its image is being pulled, and there is nothing to connect to.
        if not self.stay.connect and (running := next((pod for _, pod in found if pod.phase == "Running"), None)):
            self.stay.connect = (
                f"kubectl exec -it -n {running.namespace} {running.name} -c {running.container} -- {SHELL}"
            )
        # A Job deletes its other pods when one fails, so a deletion is the last thing to blame.
        for replica, pod in sorted(found, key=lambda each: each[1].grace_s is not None):
            if pod.has_ended:
                self._see_end(replica, pod, now)
            else:
                self._check(replica, pod, now)
        for replica in vanished:
            self._see_end(replica, None, now)

    def _see_start(self, pods: list[Pod], now: int) -> None:
        """It is charged from when a kubelet takes it on: an init container can use the GPUs too."""
        if times := [pod.started_s or now for pod in pods if _has_started(pod)]:
            self.stay.started_s = max(min(*times, now), self.progress.begun_s)

    def _check(self, replica: Replica, pod: Pod, now: int) -> None:
        if replica.is_bound and self._view.fleet.is_dead(replica.node):
            if self.progress.ending != EndCause.LOST:
                self._end(EndCause.LOST, f"Node {replica.node} has stopped answering.", even_if_told=True)
        elif pod.grace_s is not None:
            self._see_removal(replica, pod)
        elif pod.node not in ("", replica.node):
            self._end(EndCause.REFUSED, f"Something else has bound pod {pod.name} to {pod.node}.")
        elif now > self.progress.begun_s + RUNNING_WITHIN_S and pod.phase == "Pending":
            if pod.is_stuck:
                self._end(EndCause.FAILED, f"Pod {pod.name} cannot start: {pod.reason}")
            elif not _has_started(pod):
                self._end(EndCause.REFUSED, f"The kubelet of {replica.node} has not taken on pod {pod.name}.")
            elif not pod.has_run and now > self.progress.begun_s + FIRST_CONTAINER_WITHIN_S:
                waited = f"No container of pod {pod.name} has started in {FIRST_CONTAINER_WITHIN_S // 60} min"
                self._end(EndCause.FAILED, f"{waited}. Its events say why: often a volume cannot be mounted.")

    def _see_end(self, replica: Replica, pod: Pod | None, now: int) -> None:
        if pod is None:
            replica.ended_s = min(self._view.seen_s, now)
        else:
            replica.ended_s = min(pod.ended_s or now, now) if pod.phase in ("Succeeded", "Failed") else now
        if pod is None or pod.is_disrupted or pod.phase not in ("Succeeded", "Failed") or pod.grace_s:
            self._see_removal(replica, pod)
        elif pod.was_rejected:
            self._end(EndCause.REFUSED, f"The kubelet of {replica.node} rejected pod {pod.name}: {pod.reason}")
        elif self._leave_by_s is None:
            if pod.phase == "Failed" or replica is self.progress.replicas[0]:
                self.stay.log = actions.log_tail(self._api, pod)
            self.progress.is_partly_done |= pod.phase == "Succeeded"
            if pod.phase == "Failed":
                self.progress.exit_code = pod.exit_code
                self._end(EndCause.FAILED, f"Pod {pod.name} failed{f': {pod.reason}' if pod.reason else '.'}")

    def _see_removal(self, replica: Replica, pod: Pod | None) -> None:
        if replica.ended_s and replica.is_bound and not self._view.fleet.is_ready(replica.node):
            message = f"Pod {replica.name} went down with node {replica.node}."
            self._end(EndCause.LOST, message, even_if_told=self.progress.ending == EndCause.DISRUPTED)
        elif pod and pod.is_disrupted:
            self._end(EndCause.DISRUPTED, f"Kubernetes evicted pod {replica.name}.")
        else:
            self._end(EndCause.DELETED, f"Pod {replica.name} was deleted in the cluster.")

    def _end(self, ending: EndCause, message: str, *, even_if_told: bool = False) -> None:
        """Record why it ends. Only the first cause is kept, since later failures of its pods follow from it."""
        if self._leave_by_s is None or even_if_told:
            is_orderly, notice_s = ending in (EndCause.DISRUPTED, EndCause.DELETED), self.stay.decision.notice_s
            by_s = math.ceil(time.time()) + (notice_s if is_orderly else min(notice_s, SURVIVORS_GRACE_S))
            self.progress.ending, self.progress.message = ending, message
            self.progress.leave_by_s = min(by_s, self.progress.leave_by_s or by_s)

    def _clear_out(self) -> None:
        progress, by_s = self.progress, self._leave_by_s or 0
        if self._job.key and not progress.is_committed and not any(each.is_bound for each in progress.replicas):
            for replica in progress.replicas:
                replica.ended_s = replica.ended_s or int(time.time())
            return
        self._save()
        self._gangs.expect_others(self._job.key, [each.uid for each in progress.replicas])
        for replica in progress.replicas:
            if replica.ended_s is not None:
                continue
            if not (pod := self._find(replica)):
                replica.ended_s = int(time.time())
            elif replica.is_bound and self._view.fleet.is_dead(replica.node):
                # No kubelet is there to confirm it.
                actions.evict(self._api, pod, 0)
            elif replica.leave_by_s != by_s:
                # A grace of 0 would remove the pod at once, while its processes still hold the GPUs.
                grace_s = min(math.ceil(by_s - time.time()), self.stay.decision.notice_s)
                actions.evict(self._api, pod, max(grace_s, 1))
                replica.leave_by_s = by_s
                if not pod.node and not replica.is_bound:
                    self._view.assume(pod)

    def _close_if_over(self) -> None:
        progress, stay = self.progress, self.stay
        ends = [each.ended_s for each in progress.replicas]
        if None in ends or (not ends and self._leave_by_s is None):
            return
        ended_s, was_told = max(filter(None, ends), default=int(time.time())), stay.leave_by_s is not None
        if not self._job.key:
            for pod in filter(None, map(self._find, progress.replicas)):
                actions.delete(self._api, pod, 0)
        is_final = progress.ending in (EndCause.FAILED, EndCause.DELETED) or not (progress.ending or was_told)
        self._save()
        self._gangs.vacate(self._job.key, stay.attempt, runs_again=not (is_final or progress.is_partly_done))
        if progress.ending == EndCause.DELETED and self._job.key and not was_told:
            # Its gang has just been withdrawn. Waiting for the kill that answers this makes it cancelled, not failed.
            if time.time() < ended_s + CANCELLED_WITHIN_S:
                return
        elif progress.ending == EndCause.DISRUPTED:
            stay.leave_by_s = stay.leave_by_s or ended_s
        elif progress.ending in (EndCause.FAILED, EndCause.REFUSED):
            stay.leave_by_s = None
        kind = _EVENTS.get(progress.ending, EventKind.ENDED)
        exit_code = progress.exit_code if progress.ending or was_told else 0
        self._journal.finish(stay, kind, at_s=ended_s, exit_code=exit_code, message=progress.message)

    @property
    def _is_bound(self) -> bool:
        return bool(self.progress.replicas) and all(each.is_bound for each in self.progress.replicas)

    @property
    def _leave_by_s(self) -> int | None:
        return min(filter(None, (self.stay.leave_by_s, self.progress.leave_by_s)), default=None)

    def _find(self, replica: Replica) -> Pod | None:
        return self._view.find(self.progress.namespace, replica.name, replica.uid)

    def _require(self, replica: Replica) -> Pod:
        if pod := self._find(replica):
            return pod
        raise Unacceptable(f"Pod {replica.name} is gone.")

    def _save(self) -> None:
        state = self.stay.started_s, self.stay.connect, self.progress
        if state != self._saved:
            self.stay.handle, self._saved = asdict(self.progress), deepcopy(state)
            self._journal.save(self.stay)


_EVENTS: dict[str, EventKind] = {
    EndCause.REFUSED: EventKind.REFUSED,
    EndCause.FAILED: EventKind.FAILED,
    EndCause.DELETED: EventKind.FAILED,
    EndCause.LOST: EventKind.LOST,
}


def _has_started(pod: Pod) -> bool:
    return not pod.was_rejected and (pod.started_s is not None or pod.phase != "Pending")
