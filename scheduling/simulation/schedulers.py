"""Setting the engine up for a scenario: as Tranche, or reduced to one of the two baselines."""

import math
from dataclasses import replace
from enum import StrEnum

from scheduling.engine import Account, AccountId, Node, Phase, Policy, Snapshot, SpentPolicy
from scheduling.engine.policy import HOUR
from scheduling.simulation.scenario import Scenario

_ROOT = 0


class Scheduler(StrEnum):
    FAIR_SHARE = "fair-share"
    QUOTAS = "quotas"
    """Each project has a fixed number of GPUs, and static priorities decide within them."""
    OLDEST_FIRST = "oldest-first"
    """One queue for everybody, with no budgets and no priorities."""


def policy_for(scheduler: Scheduler, policy: Policy) -> Policy:
    if scheduler is Scheduler.FAIR_SHARE:
        return policy
    return replace(
        policy,
        reclaims=False,
        first_start_lead_s=0,
        takes_turns=False,
        first_patience=0,
        later_patience=0,
        max_promises=0,
        headroom_share=0.0,
        debug_node_share=0.0,
    )


def empty_cluster(
    scenario: Scenario, scheduler: Scheduler, when_spent: SpentPolicy
) -> tuple[Snapshot, dict[str, AccountId]]:
    """The cluster at time zero, and the account of each project path."""
    nodes = [Node(name, gpus) for name, gpus in scenario.nodes.items()]
    accounts = [Account(_ROOT, None, "everyone")]
    if scheduler is Scheduler.OLDEST_FIRST:
        return Snapshot(0, nodes, accounts), dict.fromkeys(scenario.budgets, _ROOT)
    ids = {"": _ROOT}
    for project, gpu_hours in sorted(scenario.budgets.items()):
        parts = project.split("/")
        for depth in range(1, len(parts) + 1):
            path = "/".join(parts[:depth])
            if path not in ids:
                ids[path] = len(accounts)
                accounts.append(Account(ids[path], ids["/".join(parts[: depth - 1])], path))
        rate_gpus = gpu_hours * HOUR / scenario.horizon_s
        accounts[ids[project]] = replace(
            accounts[ids[project]],
            phases=(Phase(0, scenario.horizon_s + 1, rate_gpus),),
            remaining_gpu_seconds=None if when_spent is SpentPolicy.CONTINUE else round(gpu_hours * HOUR),
            policy=when_spent,
            cap_gpus=_quota(scenario, project, rate_gpus) if scheduler is Scheduler.QUOTAS else None,
        )
    return Snapshot(0, nodes, accounts), ids


def _quota(scenario: Scenario, project: str, rate_gpus: float) -> int:
    """Nobody would set a quota that the project's widest job cannot run in."""
    return max([math.ceil(rate_gpus), *(job.gpus for job in scenario.jobs if job.project == project)])
