"""What the Job or training job behind some pods says about them: its deadline, and whether they may be disrupted."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from launchers.kubernetes.api import Api, Json, KubernetesRefusal, epoch_s
from launchers.kubernetes.controllers import Controller, controller_of
from launchers.kubernetes.informer import Mirror

READ_AGAIN_S = 5
SHORTEST_STEP_S, STEPS = 60, 20
PLACED = "tranche/Placed"
"""A condition that the launcher gives a pod before binding it, if the pod's failure policy has a rule for it."""


class Unreadable(Exception):
    """For now. The message is for its owner."""


@dataclass(frozen=True, slots=True)
class ControllerSpec:
    uid: str = ""
    owner: Controller | None = None
    """The JobSet that has made it."""
    active_deadline_s: int | None = None
    started_s: int | None = None
    ignores: frozenset[str] = frozenset()
    """The conditions of a pod whose failure it does not count."""

    @property
    def accepts_disruption(self) -> bool:
        return "DisruptionTarget" in self.ignores

    @property
    def ends_s(self) -> int | None:
        return self.active_deadline_s and (self.started_s or int(time.time())) + self.active_deadline_s

    @property
    def time_left_s(self) -> int | None:
        """Its deadline runs while its pods wait. This is rounded up, so that Tranche is not told every second."""
        if not (self.active_deadline_s and self.ends_s):
            return None
        step_s = max(SHORTEST_STEP_S, self.active_deadline_s // STEPS)
        return min(max(1, math.ceil((self.ends_s - time.time()) / step_s)) * step_s, self.active_deadline_s)


class Workloads:
    def __init__(self, api: Api) -> None:
        self.jobs = Mirror(api, "/apis/batch/v1/jobs", _read_workload, is_optional=True)
        self._api = api
        self._fetched: dict[Controller, ControllerSpec] = {}
        """Those of other kinds, which a cluster may not have, and Jobs that are newer than the watch."""
        self._failed: dict[Controller, tuple[float, str]] = {}

    def of(self, namespace: str, controller: Controller) -> ControllerSpec:
        if (job := self.jobs.items.get(f"{namespace}/{controller.name}")) and job.uid == controller.uid:
            return job
        if controller not in self._fetched:
            self._fetched[controller] = (
                self._fetch(namespace, controller) if controller.counts_pods else ControllerSpec()
            )
        return self._fetched[controller]

    def keep_only(self, controllers: Collection[Controller | None]) -> None:
        self._fetched = {each: found for each, found in self._fetched.items() if each in controllers}
        self._failed = {each: last for each, last in self._failed.items() if time.monotonic() < last[0]}

    def topmost(self, namespace: str, controller: Controller) -> Controller:
        """That which has to be suspended: a JobSet resumes its Jobs, and a TrainJob its JobSet."""
        if not (owner := self.of(namespace, controller).owner):
            return controller
        return _read_workload(self._api.call("GET", owner.path(namespace))).owner or owner

    def _fetch(self, namespace: str, controller: Controller) -> ControllerSpec:
        if controller not in self._failed:
            try:
                found = _read_workload(self._api.call("GET", controller.path(namespace)))
                return replace(found, started_s=found.started_s or int(time.time()))
            except KubernetesRefusal as refusal:
                if not refusal.may_pass:
                    return ControllerSpec()
                message = f"Its {controller.kind} cannot be read: {refusal}"
                self._failed[controller] = time.monotonic() + READ_AGAIN_S, message
        raise Unreadable(self._failed[controller][1])


def _read_workload(found: Json) -> ControllerSpec:
    spec, owner = found.get("spec") or {}, controller_of(found["metadata"])
    rules = (rule for rule in (spec.get("podFailurePolicy") or {}).get("rules") or () if rule["action"] == "Ignore")
    patterns = (each for rule in rules for each in rule.get("onPodConditions") or ())
    status = found.get("status") or {}
    # The pods of a job that is being resumed come before its new start time.
    is_resuming = any(
        (each["type"], each["status"]) == ("Suspended", "True") for each in status.get("conditions") or ()
    )
    return ControllerSpec(
        uid=found["metadata"]["uid"],
        owner=owner if owner and owner.resumes_its_jobs else None,
        active_deadline_s=(spec.get("runPolicy") or spec).get("activeDeadlineSeconds"),
        started_s=None if is_resuming else epoch_s(status.get("startTime")),
        ignores=frozenset(each["type"] for each in patterns if each.get("status", "True") == "True"),
    )
