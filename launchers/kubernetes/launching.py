"""Getting an attempt's pods onto their nodes: all of them, or none."""

import time
from collections import defaultdict
from dataclasses import replace
from itertools import groupby

from formats.kubernetes.gpus import NVIDIA
from launchers.doctor import some
from launchers.kubernetes import actions, pod_secrets, submitted
from launchers.kubernetes.api import KubernetesRefusal
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.pod_requests import Unacceptable
from launchers.kubernetes.pods import Pod, read_pod
from launchers.kubernetes.progress import EndCause, Replica
from launchers.kubernetes.resources import Amounts
from launchers.kubernetes.submitted import PodDefaults
from launchers.kubernetes.suitable_nodes import match_nodes, suits, without_own_labels
from launchers.kubernetes.workloads import PLACED, Unreadable

BOUND_WITHIN_S = 60
_OVER_QUOTA = ("exceeded quota", "status unknown for quota")

Placements = list[tuple[Replica, Pod]]


class NotNow(Exception):
    """A reason to wait, or to try other nodes. The message is for the job's owner."""


class Launch:
    def __init__(self, state: AttemptState, defaults: PodDefaults) -> None:
        self.state, self.defaults = state, defaults
        self.decision, self.progress = state.stay.decision, state.progress
        self.view, self.gangs = state.view, state.gangs

    def advance(self) -> None:
        """Raises `KubernetesRefusal` to be called again later."""
        try:
            self._step()
        except (NotNow, Unreadable) as reason:
            self.state.end(EndCause.DEFERRED, str(reason))
        except Unacceptable as error:
            self.state.end(EndCause.REFUSED, str(error))

    def _step(self) -> None:
        key = self.decision.job.key
        try:
            if pods := self._claim() if key else self._create():
                self._bind([each for each in zip(self.progress.replicas, pods, strict=True) if not each[0].is_bound])
            elif self._is_late or (key not in self.gangs.all and not self.gangs.is_stale):
                raise NotNow("Its pods are not waiting in the cluster.")
        except KubernetesRefusal as refusal:
            # Giving up on a gang that is partly bound would delete its owner's pods.
            if refusal.may_pass and (self.progress.is_committed or not self._is_late):
                raise
            # A conflict comes from a quota that others are using at the same moment.
            would_pass = refusal.may_pass or refusal.status == 409 or any(each in str(refusal) for each in _OVER_QUOTA)
            if would_pass and not self.progress.is_committed:
                raise NotNow(f"Kubernetes does not take it now: {refusal}") from None
            raise Unacceptable(f"Kubernetes refused it: {refusal}") from None

    @property
    def _is_late(self) -> bool:
        return time.time() > self.progress.begun_s + BOUND_WITHIN_S

    def _claim(self) -> list[Pod]:
        progress, key, attempt = self.progress, self.decision.job.key, self.decision.attempt
        if progress.replicas:
            return [self._require(each) for each in progress.replicas]
        pods = self.gangs.pods(key)
        if len(pods) != len(self.decision.nodes) or self.gangs.all[key].attempt not in (None, attempt):
            return []
        self.gangs.occupy(key, attempt)
        progress.namespace, replicas = pods[0].namespace, list[Replica]()
        for name, alike in groupby(self.decision.job.roles_by_rank, key=lambda role: role.name):
            ranks = slice(len(replicas), len(replicas) + len(list(alike)))
            nodes = match_nodes(self.view, pods[ranks], self.decision.nodes[ranks])
            replicas += [
                Replica(pod.name, node, pod.uid, role=name) for pod, node in zip(pods[ranks], nodes, strict=True)
            ]
        progress.replicas = replicas
        return pods

    def _create(self) -> list[Pod]:
        progress, decision, job = self.progress, self.decision, self.decision.job
        if not progress.replicas:
            progress.namespace = submitted.namespace_for(job)
            progress.replicas = [
                Replica(name, node, role=role.name)
                for name, node, role in zip(submitted.new_names(job), decision.nodes, job.roles_by_rank, strict=True)
            ]
            progress.ends_with = job.ends_with
            self.state.save()
        names, pods = [each.name for each in progress.replicas], []
        for rank, replica in enumerate(progress.replicas):
            if replica.uid:
                pods.append(self._require(replica))
                continue
            node = self.view.fleet.nodes.get(replica.node)
            gpus = node.gpu_resource if node else NVIDIA
            pods.append(submitted.create(self.view.api, decision, names, rank, gpus, self.defaults))
            replica.uid = pods[-1].uid
        return pods

    def _bind(self, unbound: Placements) -> None:
        api, decision, token = self.view.api, self.decision, ""
        if not self.progress.is_committed:
            self._check_nodes(unbound)
            if not self._ready_volumes(unbound):
                return
            if not decision.job.key:
                pod_secrets.create_for(api, decision, [pod for _, pod in unbound])
        if decision.job.key and decision.attempt_token:
            token = pod_secrets.sealed_token(api, decision, self.progress.namespace)
        if not self.progress.is_committed:
            # A binding cannot be taken back, so first see that all of them would be accepted.
            for replica, pod in unbound:
                actions.bind(api, pod, replica.node, decision, token, only_tries=True)
                self._prepare(pod)
            self.progress.is_committed = True
            self.state.save()
        for replica, pod in unbound:
            try:
                actions.bind(api, pod, replica.node, decision, token)
            except KubernetesRefusal as refusal:
                # An earlier call may have got through, and its answer not.
                if refusal.status != 409 or read_pod(api.call("GET", pod.path)).node != replica.node:
                    raise
            replica.is_bound = True
            self.view.assume(replace(pod, node=replica.node, was_bound_by_tranche=True))

    def _check_nodes(self, unbound: Placements) -> None:
        added: dict[str, Amounts] = defaultdict(Amounts)
        selector = without_own_labels(self.decision.job.labels)
        for replica, pod in unbound:
            taken = self.view.taken(replica.node) + added[replica.node]
            if objection := self.view.fleet.objection(pod, replica.node, selector, taken):
                raise NotNow(objection)
            if not suits(self.view, pod, replica.node):
                nodes = self.view.fleet.nodes
                gpu_nodes = (name for name, node in nodes.items() if node.report.gpus)
                if not self.state.key:
                    self.state.stay.unsuited_nodes = [name for name in gpu_nodes if not suits(self.view, pod, name)]
                others = some(name for name in nodes if suits(self.view, pod, name)) or "none"
                unsuited = f"Node {replica.node} does not suit the volumes or the affinity of pod {pod.name}."
                raise NotNow(f"{unsuited} These do: {others}.")
            added[replica.node] += pod.requests

    def _ready_volumes(self, unbound: Placements) -> bool:
        """Whether all are bound. Until then the pods are not, so they can still go elsewhere."""
        needs = [(replica, self.view.volumes.needs(pod)) for replica, pod in unbound]
        for _, each in needs:
            if each.obstacle or (self._is_late and (each.underway or each.unbound)):
                raise NotNow(each.obstacle or each.underway or "No volume could be made for it in time.")
        for replica, each in needs:
            for claim in each.unbound:
                self.view.volumes.ask_for(claim, self.view.fleet.nodes[replica.node])
        return not any(each.underway or each.unbound for _, each in needs)

    def _prepare(self, pod: Pod) -> None:
        if pod.time_limit_s and pod.time_limit_s != pod.active_deadline_s:
            actions.limit_time(self.view.api, pod, pod.time_limit_s)
        if pod.controller and PLACED in self.view.workloads.of(pod.namespace, pod.controller).ignores:
            actions.set_condition(self.view.api, pod, PLACED)

    def _require(self, replica: Replica) -> Pod:
        if pod := self.state.find(replica):
            return pod
        raise Unacceptable(f"Pod {replica.name} is gone.")
