"""Showing on each waiting pod why it waits."""

import logging
import time
from collections.abc import Sequence

from launchers.arrivals import OFFER_AGAIN_S
from launchers.kubernetes import actions
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.gangs import Gangs
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.suitable_nodes import NOT_REPORTED_YET

PODS_AT_ONCE = 10
GATHERING_S = 2
"""A gang's pods come one by one, and in this time nobody is told that some are missing."""
QUEUED = "It is queued in Tranche, which says why it waits."

log = logging.getLogger(__name__)


class Explanations:
    def __init__(self, api: Api, gangs: Gangs) -> None:
        self._api, self._gangs = api, gangs
        self._refusals: dict[str, tuple[str, float]] = {}
        self._shown: dict[str, str] = {}

    def note_refusal(self, key: str, reason: str) -> None:
        # A refusal that is not repeated has given way to a place in the queue.
        self._refusals[key] = reason, time.monotonic() + 1.5 * OFFER_AGAIN_S

    def tell_terms(self, key: str, terms: str) -> None:
        for pod in self._gangs.pods(key)[:PODS_AT_ONCE]:
            actions.record_event(self._api, pod, "QueuedInTranche", terms, kind="Normal")

    def show(self, waiting: Sequence[Pod]) -> None:
        reasons, news = self._reasons(), []
        self._shown = {pod.uid: self._shown.get(pod.uid, pod.shown) for pod in waiting}
        for pod in waiting:
            is_gathering = not pod.problem and time.time() < pod.created_s + GATHERING_S
            complaint = "" if is_gathering else self._gangs.complaints.get(pod.uid)
            message = reasons.get(pod.uid) or complaint or (QUEUED if self._shown[pod.uid] else "")
            if message != self._shown[pod.uid]:
                news.append((pod, message))
        for pod, message in news[:PODS_AT_ONCE]:
            try:
                actions.explain(self._api, pod, message)
            except KubernetesRefusal as refusal:
                log.warning("Pod %s/%s cannot be told “%s”: %s", pod.namespace, pod.name, message, refusal)
            self._shown[pod.uid] = message
            if message != QUEUED:
                actions.record_event(self._api, pod, "FailedScheduling", message)

    def _reasons(self) -> dict[str, str]:
        self._refusals = {key: last for key, last in self._refusals.items() if time.monotonic() < last[1]}
        reasons: dict[str, str] = {}
        for key, gang in self._gangs.all.items():
            if gang.ended:
                reasons |= dict.fromkeys(gang.uids, f"It has ended in Tranche. {gang.ended}")
            elif key in self._refusals:
                reasons |= dict.fromkeys(gang.uids, self._refusals[key][0])
            elif gang.arrival.waits_for != NOT_REPORTED_YET:
                reasons |= dict.fromkeys(gang.uids, gang.arrival.waits_for)
        return reasons
