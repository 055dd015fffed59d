"""The launcher's view of the cluster: the watched objects, plus its own writes that they do not show yet."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from launchers.driver import ClusterError
from launchers.journal import Journal
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.informer import Mirror
from launchers.kubernetes.nodes import KubernetesNodes, read_live_node
from launchers.kubernetes.pods import Pod, pod_path, read_pod
from launchers.kubernetes.resources import Amounts
from launchers.kubernetes.volumes import Volumes
from launchers.kubernetes.workloads import Workloads

LONGEST_LAG_S = 60


class View:
    def __init__(
        self,
        api: Api,
        journal: Journal,
        *,
        dead_after_s: float,
        bad_conditions: Collection[str],
        pool: Mapping[str, str],
        only_observes: bool,
    ) -> None:
        self.api, self.fleet, self._journal = api, KubernetesNodes(dead_after_s, pool), journal
        self.seen_s: int = journal.recall("seen_s", int(time.time()))
        """When the last look ended, even if that was before a restart. What has vanished is known until then."""
        self.deleted: dict[str, Pod] = {}
        """The last state of those deleted since, by uid."""
        self._nodes = Mirror(api, "/api/v1/nodes", partial(read_live_node, bad_conditions=bad_conditions))
        self._pods = Mirror(api, "/api/v1/pods", read_pod)
        self.volumes, self.workloads = Volumes(api), Workloads(api)
        self._others = [] if only_observes else [*self.volumes.mirrors, self.workloads.jobs]
        self._mirrors: list[Mirror[Any]] = [self._nodes, self._pods, *self._others]
        for mirror in self._mirrors:
            mirror.start()
        self._on_node: dict[str, list[Pod]] = {}
        self._ahead: dict[str, Pod] = {}
        """Pods that the launcher has bound or deleted, until the watch shows it."""
        self._has_changed = True

    def close(self) -> None:
        for mirror in self._mirrors:
            mirror.close()

    def catch_up(self) -> bool:
        """Whether anything has changed since the last look ended."""
        try:
            for mirror in self._mirrors:
                mirror.require_current()
        except ClusterError:
            self.fleet.lose_sight()
            raise
        for mirror in self._others:
            self._has_changed |= mirror.catch_up()[0]
        if self._nodes.catch_up()[0]:
            self.fleet.see(self._nodes.items)
            self._has_changed = True
        has_changed, deleted = self._pods.catch_up()
        self.deleted |= {pod.uid: replace(pod, grace_s=0) for pod in deleted}
        if has_changed:
            self._has_changed, self._on_node = True, defaultdict(list)
            for pod in self._pods.items.values():
                if pod.node and not pod.has_ended:
                    self._on_node[pod.node].append(pod)
            self.volumes.see_users(pod for pods in self._on_node.values() for pod in pods)
            self._ahead = {uid: pod for uid, pod in self._ahead.items() if self._is_behind(pod)}
        return self._has_changed

    def finish_look(self) -> None:
        self._has_changed, self.deleted = False, {}
        if (now := int(time.time())) != self.seen_s:
            self._journal.note("seen_s", now)
            self.seen_s = now

    def pods(self) -> Collection[Pod]:
        return self._pods.items.values()

    def waiting(self) -> list[Pod]:
        return [pod for pod in self.pods() if pod.is_waiting and pod.uid not in self._ahead]

    def find(self, namespace: str, name: str, uid: str) -> Pod | None:
        """The pod, or None if it is certainly gone. An empty uid matches any."""
        pod = self.deleted.get(uid) or self._pods.items.get(f"{namespace}/{name}")
        if pod is None:
            # It may be so new that the watch has not brought it yet.
            try:
                pod = read_pod(self.api.call("GET", pod_path(namespace, name)))
            except KubernetesRefusal as refusal:
                if refusal.status != 404:
                    raise
        return pod if pod and uid in ("", pod.uid) else None

    def pods_on(self, node: str) -> Collection[Pod]:
        held = {pod.uid: pod for pod in (*self._on_node.get(node, ()), *self._ahead.values()) if pod.node == node}
        return held.values()

    def taken(self, node: str) -> Amounts:
        return sum((pod.requests for pod in self.pods_on(node)), Amounts())

    def assume(self, pod: Pod) -> None:
        self._ahead[pod.uid], self._has_changed = pod, True

    def _is_behind(self, assumed: Pod) -> bool:
        pod = self._pods.items.get(f"{assumed.namespace}/{assumed.name}")
        if pod is None:
            # One that the launcher has just created may be yet to come.
            return assumed.uid not in self.deleted and time.time() < assumed.created_s + LONGEST_LAG_S
        return pod.uid == assumed.uid and not pod.node and pod.grace_s is None
