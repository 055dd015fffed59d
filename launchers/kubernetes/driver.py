"""A Kubernetes cluster, as the launcher's core drives it."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection

from formats.dcgm import GpuActivity
from launchers.arrivals import OFFER_AGAIN_S
from launchers.defaults import NODE_LOST_AFTER_S
from launchers.driver import ClusterError
from launchers.inventory import NodeReport
from launchers.journal import Journal, JournalledDriver, Stay
from launchers.kubernetes import actions
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.attempts import PodAttempt
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.gangs import Gangs
from launchers.kubernetes.nodes import BAD_CONDITIONS
from launchers.kubernetes.outside_use import OutsidePods
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.resources import Amounts
from launchers.protocol import WITHDRAWN, Arrival, Decision

ROUND_EVERY_S = 1
EXPLANATIONS_IN_A_ROUND = 10
GATHERING_S = 2
"""A gang's pods come one by one, and in this time nobody is told that some are missing."""
SUSPENDED_WITHIN_S = 5
QUEUED = "It is queued in Tranche, which says why it waits."

log = logging.getLogger(__name__)


class KubernetesCluster(JournalledDriver):
    name = "kubernetes"

    def __init__(
        self,
        journal: Journal,
        api: Api,
        *,
        only_observes: bool = False,
        dead_after_s: float = NODE_LOST_AFTER_S,
        drain_on: Collection[str] = (),
        default_image: str = "",
    ) -> None:
        super().__init__(journal)
        if only_observes and journal.live():
            raise ClusterError("Jobs that this launcher started still run. End them before switching to --observe.")
        self._api, self._only_observes, self._default_image = api, only_observes, default_image
        self._view = View(api, journal, dead_after_s=dead_after_s, bad_conditions={*BAD_CONDITIONS, *drain_on})
        self._gangs, self._outsiders = Gangs(journal, self._view.fleet), OutsidePods(journal)
        self._runs = {stay.attempt: self._run(stay) for stay in journal.live()}
        self._refusals: dict[str, tuple[str, float]] = {}
        self._explained: dict[str, str] = {}
        self._round_due = 0.0

    def close(self) -> None:
        self._view.close()

    def look(self) -> None:
        has_changed, is_round = self._view.catch_up(), time.monotonic() >= self._round_due
        # Attempts go first: a gang must know that its pods are leaving before it sees those that replace them.
        for run in list(self._runs.values()):
            if has_changed or is_round or not run.is_settled:
                self._advance(run)
        if not self._only_observes and (has_changed or is_round or self._gangs.is_stale):
            self._gangs.regroup(self._view.waiting(), self._view.pods())
        if is_round:
            running = {use.key for use in self.uses() if not use.has_ended}
            self.see_uses(self._outsiders.uses(self._foreign_pods(), running, self._view.fleet.nodes))
            self._explain()
            self._round_due = time.monotonic() + ROUND_EVERY_S
        self._view.finish_look()

    def inventory(self) -> list[NodeReport]:
        foreign: dict[str, Amounts] = defaultdict(Amounts)
        for pod in self._foreign_pods():
            if pod.node and not pod.has_ended:
                foreign[pod.node].update(pod.requests)
        in_use = {node for stay in self.journal.live() for node in stay.decision.nodes}
        return self._view.fleet.reports(foreign, in_use)

    def start(self, decision: Decision) -> None:
        if stay := self.journal.begin(decision):
            self._runs[stay.attempt] = self._run(stay)
            self._advance(self._runs[stay.attempt])

    def give_notice(self, decision: Decision) -> None:
        self._tell_to_leave(decision.attempt, decision.notice_s)

    def kill(self, attempt: int) -> None:
        self._tell_to_leave(attempt, 0)

    def arrivals(self) -> list[Arrival]:
        return [gang.arrival for gang in self._gangs.all.values() if not gang.ended]

    def turn_away(self, key: str, reason: str) -> None:
        # A refusal that is not repeated has given way to a place in the queue.
        self._refusals[key], self._round_due = (reason, time.monotonic() + 1.5 * OFFER_AGAIN_S), 0

    def remove(self, key: str, reason: str) -> None:
        """Bare pods are deleted and a Job is suspended. Another controller would only make more, so its pods stay."""
        gang = self._gangs.all.get(key)
        if gang is None or gang.attempt is not None:
            return
        if reason == WITHDRAWN:
            # It was no gang for a while, as when a label is changed and changed back.
            self._gangs.renew(key)
            return
        pods, namespace = self._gangs.pods(key), gang.arrival.payer.scope
        shared = {each for other in self._gangs.all.values() if other is not gang for each in other.controllers}
        try:
            if not gang.controllers:
                for pod in pods:
                    actions.warn(self._api, pod, "EndedInTranche", reason)
                    actions.delete(self._api, pod, 0)
            elif all(each.is_job and each not in shared for each in gang.controllers):
                for job in gang.controllers:
                    actions.suspend(self._api, namespace, job, reason)
                self._gangs.end(key, reason, others_within_s=SUSPENDED_WITHIN_S)
                return
        except KubernetesRefusal as refusal:
            log.warning("The pods of %s are left waiting, although it has ended: %s", key, refusal)
        self._gangs.end(key, reason)

    def holds(self, stay: Stay, node: str, gpu: GpuActivity) -> bool:
        replicas = stay.handle.get("replicas", ())
        return any((each["node"], f"{stay.handle['namespace']}/{each['name']}") == (node, gpu.pod) for each in replicas)

    def _run(self, stay: Stay) -> PodAttempt:
        return PodAttempt(stay, self.journal, self._view, self._gangs, self._default_image)

    def _advance(self, run: PodAttempt) -> None:
        run.advance()
        if run.stay.ended_s is not None:
            del self._runs[run.stay.attempt]

    def _tell_to_leave(self, attempt: int, within_s: int) -> None:
        if run := self._runs.get(attempt):
            run.tell_to_leave(within_s)
            self._advance(run)

    def _foreign_pods(self) -> list[Pod]:
        own = {replica.uid for run in self._runs.values() for replica in run.progress.replicas}
        return [pod for pod in self._view.pods() if pod.uid not in own]

    def _explain(self) -> None:
        if self._only_observes:
            return
        self._refusals = {key: last for key, last in self._refusals.items() if time.monotonic() < last[1]}
        reasons: dict[str, str] = {}
        waiting = self._view.waiting()
        for key, gang in self._gangs.all.items():
            if gang.ended:
                reasons |= dict.fromkeys(gang.uids, f"It has ended in Tranche. {gang.ended}")
            elif key in self._refusals:
                reasons |= dict.fromkeys(gang.uids, self._refusals[key][0])
        self._explained = {pod.uid: self._explained.get(pod.uid, pod.shown) for pod in waiting}
        news = []
        for pod in waiting:
            is_gathering = not pod.problem and time.time() < pod.created_s + GATHERING_S
            complaint = "" if is_gathering else self._gangs.complaints.get(pod.uid)
            message = reasons.get(pod.uid) or complaint or (QUEUED if self._explained[pod.uid] else "")
            if message != self._explained[pod.uid]:
                news.append((pod, message))
        for pod, message in news[:EXPLANATIONS_IN_A_ROUND]:
            try:
                actions.explain(self._api, pod, message)
            except KubernetesRefusal as refusal:
                log.warning("Pod %s/%s cannot be told “%s”: %s", pod.namespace, pod.name, message, refusal)
            self._explained[pod.uid] = message
            if message != QUEUED:
                actions.warn(self._api, pod, "FailedScheduling", message)
