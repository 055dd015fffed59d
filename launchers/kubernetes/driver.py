"""A Kubernetes cluster, as the launcher's core drives it."""

import logging
import time
from collections.abc import Collection, Mapping

from formats.dcgm import GpuActivity
from launchers.defaults import NODE_LOST_AFTER_S
from launchers.inventory import NodeReport
from launchers.journal import Journal, JournalledDriver, Stay
from launchers.kubernetes import actions, eviction
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.attempts import PodAttempt
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.explanations import Explanations
from launchers.kubernetes.gangs import Gang, Gangs
from launchers.kubernetes.nodes import BAD_CONDITIONS
from launchers.kubernetes.outside_use import OutsidePods
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.submitted import PodDefaults
from launchers.kubernetes.successes import Successes
from launchers.kubernetes.suitable_nodes import SuitableNodes
from launchers.kubernetes.workloads import Unreadable
from launchers.live_output import LiveOutput
from launchers.protocol import WITHDRAWN, Ability, Arrival, Decision

ROUND_EVERY_S = 1
SUSPENDED_WITHIN_S = 5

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
        pool: Mapping[str, str] | None = None,
        defaults: PodDefaults | None = None,
    ) -> None:
        """Even one that `only_observes` follows the attempts in its journal to their ends."""
        super().__init__(journal)
        self._api, self._only_observes, self._defaults = api, only_observes, defaults or PodDefaults()
        resumes = [Ability.RESUME] if self._defaults.jobs_claim else []
        self.abilities = (Ability.GIT, Ability.APPS, Ability.ROLES, Ability.NO_GPUS, *resumes)
        self._view = View(
            api,
            journal,
            dead_after_s=dead_after_s,
            bad_conditions={*BAD_CONDITIONS, *drain_on},
            pool=pool or {},
            only_observes=only_observes,
        )
        self._suitable = SuitableNodes(self._view)
        self._gangs, self._successes = Gangs(journal, self._view, self._suitable), Successes(journal, api)
        self._outsiders, self._explanations = OutsidePods(journal), Explanations(api, self._gangs)
        self._runs = {stay.attempt: self._run(stay) for stay in journal.live()}
        self._output = LiveOutput(journal, lambda stay: self._runs[stay.attempt].output_reader())
        self._round_due = 0.0

    def close(self) -> None:
        self._view.close()

    def look(self) -> None:
        has_changed, is_round = self._view.catch_up(), time.monotonic() >= self._round_due
        # Attempts go first: a gang must know that its pods are leaving before it sees those that replace them.
        for run in list(self._runs.values()):
            if has_changed or is_round or not run.is_settled:
                self._advance(run)
        for pod in self._view.deleted.values():
            eviction.ask_for_replacement(self._api, pod)
        if not self._only_observes and (has_changed or is_round or self._gangs.is_stale):
            in_gangs = (uid for gang in self._gangs.all.values() for uid in gang.uids)
            self._gangs.regroup(self._successes.hand_on(self._view.waiting(), in_gangs))
        if is_round:
            running = {use.key for use in self.uses() if not use.has_ended}
            self.see_uses(self._outsiders.uses(self._foreign_pods(), running, self._view.fleet.nodes))
            if not self._only_observes:
                self._explanations.show(self._view.waiting())
            self._round_due = time.monotonic() + ROUND_EVERY_S
        self._output.look()
        self._view.finish_look()

    def inventory(self) -> list[NodeReport]:
        in_use = {node for stay in self.journal.live() for node in stay.decision.nodes}
        # Arrivals may be waiting for their labels to be reported.
        self._gangs.is_stale |= self._suitable.has_unreported
        return self._suitable.labelled(self._view.fleet.reports(self._foreign_pods(), in_use))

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
        self._explanations.note_refusal(key, reason)
        self._round_due = 0

    def inform(self, key: str, terms: str) -> None:
        self._explanations.tell_terms(key, terms)

    def remove(self, key: str, reason: str) -> None:
        """Bare pods are deleted and a job is suspended. Another controller would only make more, so its pods stay."""
        gang = self._gangs.all.get(key)
        if gang is None or gang.attempt is not None:
            return
        if reason == WITHDRAWN:
            # It was no gang for a while, as when a label is changed and changed back.
            self._gangs.renew(key)
            return
        try:
            if not gang.controllers:
                for pod in self._gangs.pods(key):
                    actions.record_event(self._api, pod, "EndedInTranche", reason)
                    actions.delete(self._api, pod, 0)
            elif self._can_suspend(gang):
                namespace = gang.arrival.payer.scope
                for controller in {self._view.workloads.topmost(namespace, each) for each in gang.controllers}:
                    actions.suspend(self._api, namespace, controller, reason)
                self._gangs.end(key, reason, others_within_s=SUSPENDED_WITHIN_S)
                return
        except (KubernetesRefusal, Unreadable) as refusal:
            log.warning("The pods of %s are left waiting, although it has ended: %s", key, refusal)
        self._gangs.end(key, reason)

    def holds(self, stay: Stay, node: str, gpu: GpuActivity) -> bool:
        replicas = stay.handle.get("replicas", ())
        return any((each["node"], f"{stay.handle['namespace']}/{each['name']}") == (node, gpu.pod) for each in replicas)

    def _can_suspend(self, gang: Gang) -> bool:
        """Not if that would stop other Tranche jobs too."""
        shared = {each for other in self._gangs.all.values() if other is not gang for each in other.owners}
        return all(each.counts_pods for each in gang.controllers) and shared.isdisjoint(gang.owners)

    def _run(self, stay: Stay) -> PodAttempt:
        return PodAttempt(AttemptState(stay, self.journal, self._view, self._gangs), self._successes, self._defaults)

    def _advance(self, run: PodAttempt) -> None:
        run.advance()
        if run.stay.ended_s is not None:
            del self._runs[run.stay.attempt]

    def _tell_to_leave(self, attempt: int, within_s: int) -> None:
        if run := self._runs.get(attempt):
            run.tell_to_leave(within_s)
            self._advance(run)

    def _foreign_pods(self) -> list[Pod]:
        own = {replica.uid for run in self._runs.values() for replica in run.progress.replicas if not replica.joined_s}
        return [pod for pod in self._view.pods() if pod.uid not in own]
