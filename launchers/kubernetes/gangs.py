"""Which waiting pods make up which Tranche job.

A gang's key comes from its first pods. When Tranche evicts them, their controller makes others like them, and those
inherit the key: the job keeps its history and its place. Pods that replace a failure are a new job, and so are
those that replace only part of a gang, because the rest has succeeded.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from launchers.journal import Journal
from launchers.kubernetes import gang_roles
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.controllers import Controller
from launchers.kubernetes.gang_sizes import GangSizes
from launchers.kubernetes.pod_requests import PodTerms, Unacceptable, common_terms
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.suitable_nodes import SuitableNodes
from launchers.kubernetes.workloads import ControllerSpec, Unreadable
from launchers.protocol import Arrival, Payer, Role, ScopeKind

REPLACED_WITHIN_S = 60
LONGEST_JOB_BACK_OFF_S = 600
"""For so much longer a Job may wait before it replaces a pod whose failure it has seen."""
SETTLED_AFTER_S = 5
"""Pods of several controllers or schedulers are one gang only if no more have come for so long."""
MOST_STALLS = 3
NOT_REPLACED_YET = "Its controller has not replaced its pods yet."


@dataclass(slots=True)
class Gang:
    """One or more pods that start together."""

    arrival: Arrival
    likeness: str
    """The same for the pods that replace these."""
    controllers: list[Controller]
    """Empty unless every pod has one, and so can be replaced."""
    uids: list[str] = field(default_factory=list)
    attempt: int | None = None
    """That which has its pods now."""
    vacant_until_s: float = 0
    ended: str = ""
    """Why Tranche has ended it. Its pods are left waiting, so that their controller makes no more."""
    owners: list[str] = field(default_factory=list)
    """The uids of its controllers, or of their parents."""
    parents: list[Controller] = field(default_factory=list)
    """The JobSets or MPIJobs that have made its controllers."""
    stalls: int = 0
    """In how many attempts in a row its containers could not be started."""
    held_for: str = ""
    """Why it is not tried again with these pods. It stays queued."""


class Gangs:
    def __init__(self, journal: Journal, view: View, suitable: SuitableNodes) -> None:
        self._journal, self._view, self._suitable = journal, view, suitable
        self._kept = {gang.arrival.key: gang for gang in map(_gang, journal.recall("gangs", []))}
        """Those that their pods no longer tell all about."""
        self.all = dict(self._kept)
        self.complaints: dict[str, str] = {}
        """By a pod's uid, why it is in no gang."""
        self.is_stale = True
        self._waiting: dict[str, Pod] = {}
        self._first_seen: dict[str, float] = {}
        self._sizes = GangSizes((), view.workloads)
        self._left_over: list[Pod] = []
        """Those without GPUs that wait in no gang."""
        self._renewals: dict[str, int] = journal.recall("renewals", {})
        """By the uid of a gang's first pod."""

    def pods(self, key: str) -> list[Pod]:
        """The pods of a complete, waiting gang, in the order of their ranks."""
        uids = self.all[key].uids if key in self.all else []
        return [self._waiting[uid] for uid in uids] if all(uid in self._waiting for uid in uids) else []

    def latecomers(self, key: str) -> list[Pod]:
        """The waiting pods without GPUs that have its label and its owner, and are no part of it."""
        if not (self._left_over and (gang := self.all.get(key))):
            return []
        label, owner_of = (gang.arrival.payer.scope, gang.arrival.name), self._view.workloads.owner_of

        def alike(pods: Iterable[Pod]) -> list[Pod]:
            return [pod for pod in pods if (pod.namespace, pod.gang) == label and owner_of(pod) in gang.owners]

        late = alike(self._left_over)
        # Beside pods with GPUs, they are the beginning of another gang.
        return [] if late and any(pod.gpus for pod in alike(self._waiting.values())) else late

    def regroup(self, waiting: Iterable[Pod]) -> None:
        self._waiting = {pod.uid: pod for pod in waiting}
        self._sizes = GangSizes(self._view.pods(), self._view.workloads)
        self._view.workloads.keep_only({pod.controller for pod in self._waiting.values()})
        now, is_unsettled = time.monotonic(), False
        self._first_seen = {uid: self._first_seen.get(uid, now) for uid in self._waiting}
        self.complaints = {pod.uid: pod.problem for pod in self._waiting.values() if not pod.terms}
        kept = {key: gang for key, gang in self._kept.items() if self._goes_on(gang)}
        has_changed, self._kept = len(kept) < len(self._kept), kept
        vacant = defaultdict(list)
        for gang in kept.values():
            if not gang.uids:
                vacant[gang.likeness].append(gang)
        earlier, self.all = self.all, dict(kept)
        # A gang that has arrived stays together, whichever pods come after it.
        for key, gang in earlier.items():
            members = [self._waiting[uid] for uid in gang.uids if uid in self._waiting]
            if key not in kept and members and (again := self._form(members)) and again.arrival.key == key:
                self.all[key] = again
        taken = {uid for gang in self.all.values() for uid in gang.uids}
        for members in self._sizes.batches(pod for pod in self._waiting.values() if pod.uid not in taken):
            is_mixed = len({pod.controller for pod in members}) > 1 or self._sizes.has_pods_elsewhere(members[0])
            if is_mixed and any(now < self._first_seen[pod.uid] + SETTLED_AFTER_S for pod in members):
                is_unsettled = True
                continue
            if not (new := self._form(members)):
                continue
            if vacant[new.likeness]:
                vacant[new.likeness].pop().uids, has_changed = new.uids, True
            else:
                self.all[new.arrival.key] = new
        taken = {uid for gang in self.all.values() for uid in gang.uids}
        self._left_over = [pod for pod in self._waiting.values() if pod.terms and not (pod.gpus or pod.uid in taken)]
        self._suitable.begin_round()
        for gang in self.all.values():
            if gang.attempt is None and not gang.ended:
                self._bring_up_to_date(gang)
        if has_changed:
            self._save()
        self.is_stale = is_unsettled

    def occupy(self, key: str, attempt: int) -> None:
        self._change(key, attempt=attempt)

    def expect_others(self, key: str, leaving: Sequence[str]) -> None:
        """Call it before evicting: a controller may replace a pod that has not left yet."""
        if (gang := self.all.get(key)) and gang.controllers and gang.uids == leaving:
            self._change(key, uids=[])

    def vacate(self, key: str, attempt: int, *, runs_again: bool, stall: str) -> None:
        """An attempt is over. `stall` is why its containers could not be started, if so."""
        if (gang := self.all.get(key)) and gang.attempt == attempt:
            if runs_again and (gang.controllers or self.pods(key)):
                stalls = gang.stalls + 1 if stall else 0
                # Each try keeps GPUs from others, and is not charged.
                held_for = f"{stall} Delete the pods to try again." if stalls >= MOST_STALLS else ""
                until_s = time.time() + REPLACED_WITHIN_S
                self._change(key, attempt=None, vacant_until_s=until_s, stalls=stalls, held_for=held_for)
            else:
                self.forget(key)

    def end(self, key: str, reason: str, *, others_within_s: float = REPLACED_WITHIN_S) -> None:
        self._change(key, ended=reason, vacant_until_s=time.time() + others_within_s)

    def renew(self, key: str) -> None:
        """Make its pods a new job to Tranche."""
        self._renewals = {uid: count for uid, count in self._renewals.items() if uid in self._waiting}
        for first in self.all[key].uids[:1]:
            self._renewals[first] = self._renewals.get(first, 0) + 1
        self._journal.note("renewals", self._renewals)
        self.forget(key)
        self.is_stale = True

    def forget(self, key: str) -> None:
        del self.all[key]
        if self._kept.pop(key, None):
            self._save()

    def _goes_on(self, gang: Gang) -> bool:
        if gang.attempt is not None:
            return gang.attempt in self._journal.stays
        if gang.uids:
            return all(uid in self._waiting for uid in gang.uids)
        makers = {self._view.workloads.goes_on(gang.arrival.payer.scope, each) for each in gang.controllers}
        if gang.ended or None in makers:
            return time.time() < gang.vacant_until_s
        return all(makers) and time.time() < gang.vacant_until_s + LONGEST_JOB_BACK_OFF_S

    def _form(self, pods: Sequence[Pod]) -> Gang | None:
        try:
            gang = self._gang_of(sorted(pods, key=lambda pod: (pod.index, pod.name)))
        except (Unacceptable, Unreadable) as error:
            self.complaints |= {pod.uid: pod.problem or str(error) for pod in pods}
            return None
        for pod in pods:
            self.complaints.pop(pod.uid, None)
        return gang

    def _gang_of(self, pods: Sequence[Pod]) -> Gang:
        terms = common_terms([pod.terms for pod in pods])
        if not any(pod.gpus for pod in pods):
            waits = f"It asks for no GPU, so it starts with the GPU pods of gang {terms.gang}, or where they run."
            raise Unacceptable(f"{waits} If it must start first, leave it to the default scheduler.")
        if not self._sizes.is_whole(sorted(pods, key=lambda pod: not pod.gpus)):
            late = "Count none that is made only once others run."
            raise Unacceptable(f"Gang {terms.gang} waits for all of its {terms.size} pods. {late}")
        roles = gang_roles.by_role(pods)
        pods = [pod for members in roles.values() for pod in members]
        first, uids = pods[0], [pod.uid for pod in pods]
        owners = [pod.controller for pod in pods if pod.controller]
        controllers = sorted(set(owners), key=lambda each: each.uid) if len(owners) == len(pods) else []
        workloads = [self._view.workloads.of(first.namespace, each) for each in controllers]
        name = terms.gang or (controllers[0].name if controllers else first.name)
        arrival = Arrival(
            key="",
            payer=Payer(ScopeKind.NAMESPACE, first.namespace, terms.user, terms.project),
            name=name.replace("\0", "")[:100],
            job_class=terms.job_class,
            min_runtime_s=terms.min_runtime_s,
            priority=terms.priority,
            resumable=_resumable(terms, workloads),
            labels=dict(terms.selector),
        )
        arrival = gang_roles.sized(arrival, roles)
        likeness = _digest(arrival, terms, controllers, [pod.place for pod in pods], *arrival.roles)
        key = f"{first.namespace}/{arrival.name}/{_digest(likeness, uids, self._renewals.get(first.uid, 0))}"
        arrival = replace(arrival, key=key, tolerations=self._view.fleet.tolerated(pods))
        tops = [(workload.owner or each).uid for each, workload in zip(controllers, workloads, strict=True)]
        parents = list(dict.fromkeys(each.owner for each in workloads if each.owner))
        return Gang(arrival, likeness, controllers, uids, owners=tops, parents=parents)

    def _bring_up_to_date(self, gang: Gang) -> None:
        """Work out the parts of its arrival that change while it waits."""
        if gang.held_for or not (pods := self.pods(gang.arrival.key)):
            gang.arrival = replace(gang.arrival, waits_for=gang.held_for or NOT_REPLACED_YET)
            return
        try:
            workloads = [self._view.workloads.of(pods[0].namespace, each) for each in gang.controllers]
        except Unreadable as error:
            gang.arrival = replace(gang.arrival, waits_for=str(error))
            return
        own = (pod.time_limit_s for pod in pods)
        limit_s = min(filter(None, (*own, *(each.time_left_s for each in workloads))), default=None)
        gang.arrival = self._suitable.narrow(
            replace(gang.arrival, time_limit_s=limit_s and min(limit_s, gang_roles.LARGEST)), pods
        )

    def _change(self, key: str, **changes: Any) -> None:
        self.all[key] = self._kept[key] = replace(self.all[key], **changes)
        self._save()

    def _save(self) -> None:
        self.is_stale = True
        self._journal.note("gangs", [asdict(gang) for gang in self._kept.values()])


def _resumable(terms: PodTerms, workloads: Sequence[ControllerSpec]) -> bool | None:
    """That a controller would make its pods again does not say that they have saved anything."""
    if not workloads or terms.resumable is False:
        return False
    is_free = terms.job_class == "free" or terms.min_runtime_s == 0
    return True if terms.resumable or is_free or all(each.accepts_disruption for each in workloads) else None


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def _gang(data: Any) -> Gang:
    arrival = data["arrival"]
    payer = Payer(**arrival["payer"] | {"kind": ScopeKind.NAMESPACE})
    roles = tuple(Role(**each) for each in arrival.get("roles", ()))
    arrival = Arrival(**arrival | {"payer": payer, "tolerations": tuple(arrival["tolerations"]), "roles": roles})
    controllers = [_controller(**each) for each in data["controllers"]]
    parents = [Controller(**each) for each in data.get("parents", ())]
    parsed = {"arrival": arrival, "controllers": controllers, "parents": parents}
    return Gang(**{"owners": [each.uid for each in controllers]} | data | parsed)


def _controller(uid: str, name: str, api_version: str = "", kind: str = "", is_job: bool = False) -> Controller:
    """A journal of release 0.1.0 says only whether it is a Job."""
    return Controller(uid, name, *(("batch/v1", "Job") if is_job else (api_version, kind)))
