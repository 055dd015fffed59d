"""Pods without GPUs that a controller makes only once their gang runs, such as an MPI launcher.

Tranche has set nothing aside for such a pod, so it goes where there is room. From then on it leaves with the gang.
"""

import time
from dataclasses import replace

from launchers.kubernetes import actions, gang_roles, pod_secrets
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.progress import Replica
from launchers.kubernetes.suitable_nodes import suits


def take_in(state: AttemptState) -> None:
    """Call it only for an attempt that is bound, and is not ending."""
    view, replicas = state.view, state.progress.replicas
    if not all(each.has_run for each in replicas if not each.joined_s) or all(each.ended_s for each in replicas):
        return
    for pod in state.gangs.latecomers(state.key):
        is_new = all(each.uid != pod.uid for each in replicas)
        if is_new and (node := _node_for(state, pod)) and _are_volumes_ready(view, pod, node):
            _bind(state, pod, node)


def _node_for(state: AttemptState, pod: Pod) -> str:
    """Not another job's GPU node, where it could keep a GPU from being used."""
    view, selector = state.view, dict(pod.terms.selector if pod.terms else ())
    without_gpus = (name for name, node in view.fleet.nodes.items() if not node.report.gpus)
    for node in dict.fromkeys((*state.stay.decision.nodes, *without_gpus)):
        if not view.fleet.objection(pod, node, selector, view.taken(node)) and suits(view, pod, node):
            return node
    return ""


def _are_volumes_ready(view: View, pod: Pod, node: str) -> bool:
    needs = view.volumes.needs(pod)
    for claim in () if needs.obstacle else needs.unbound:
        view.volumes.ask_for(claim, view.fleet.nodes[node])
    return not (needs.obstacle or needs.underway or needs.unbound)


def _bind(state: AttemptState, pod: Pod, node: str) -> None:
    api, decision = state.view.api, state.stay.decision
    token = pod_secrets.sealed_token(api, decision, pod.namespace) if decision.attempt_token else ""
    actions.bind(api, pod, node, decision, token)
    late = Replica(pod.name, node, pod.uid, is_bound=True, role=gang_roles.name_of(pod), joined_s=int(time.time()))
    state.progress.replicas.append(late)
    state.view.assume(replace(pod, node=node, was_bound_by_tranche=True))
