"""Telling a Job that pods have succeeded which it no longer had when they ended.

A pod is taken from its controller at its notice, and so is replaced. If its gang then turns out to be done, the pod
that replaces it is marked as succeeded without running.
"""

import logging
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass

from launchers.journal import Journal
from launchers.kubernetes import actions
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.pods import Pod

KEPT_S = 7 * 86_400

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Success:
    namespace: str
    controller_uid: str
    place: str
    since_s: int
    heir: str = ""
    """The uid of the pod that is being marked, or has been."""


class Successes:
    def __init__(self, journal: Journal, api: Api) -> None:
        self._journal, self._api = journal, api
        self._owed = {uid: Success(**each) for uid, each in journal.recall("successes", {}).items()}
        """By the uid of the pod that has succeeded."""
        self._marked: set[str] = set()

    def owe(self, successes: dict[str, Success]) -> None:
        if successes:
            self._owed = successes | self._owed
            self._save()

    def hand_on(self, waiting: Sequence[Pod], in_gangs: Iterable[str]) -> Collection[Pod]:
        """Returns the pods that still have to run."""
        if not self._owed:
            return waiting
        left, taken = {pod.uid: pod for pod in waiting}, {*in_gangs, *(each.heir for each in self._owed.values())}
        for uid, success in list(self._owed.items()):
            if not success.heir and (heir := _heir(success, (pod for pod in waiting if pod.uid not in taken))):
                success.heir = heir.uid
                taken.add(heir.uid)
                self._save()
            if success.heir in left:
                self._mark(left.pop(success.heir))
            elif success.heir or time.time() > success.since_s + KEPT_S:
                self._marked.discard(self._owed.pop(uid).heir)
                self._save()
        return left.values()

    def _mark(self, pod: Pod) -> None:
        if pod.uid not in self._marked:
            try:
                actions.succeed(self._api, pod)
                self._marked.add(pod.uid)
            except KubernetesRefusal as refusal:
                log.warning("Pod %s/%s cannot be marked as done yet: %s", pod.namespace, pod.name, refusal)

    def _save(self) -> None:
        self._journal.note("successes", {uid: asdict(each) for uid, each in self._owed.items()})


def _heir(success: Success, pods: Iterable[Pod]) -> Pod | None:
    wanted = success.namespace, success.controller_uid, success.place
    alike = (pod for pod in pods if pod.controller and (pod.namespace, pod.controller.uid, pod.place) == wanted)
    return max(alike, key=lambda pod: pod.created_s, default=None)
