"""Whether a job may run on a cluster: by its contract, on its nodes, and within its accounts' caps."""

import time
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from uuid import UUID

from django.db.models import Q

from budgets import clock
from budgets.errors import Refusal
from budgets.models import Account, Period
from budgets.periods import current_period
from budgets.tree import Tree
from budgets.units import format_duration, format_gpu_hours
from scheduling import charges, engine, snapshot
from scheduling.contracts import Contracts
from scheduling.job_records import job_record
from scheduling.models import Attempt, Cluster, Contract, Job

NODES_KEPT_S = 5
_WHEN_SPENT = {
    engine.SpentPolicy.YIELD: "its jobs rank behind those of every project that has some left",
    engine.SpentPolicy.CONTINUE: "its jobs go on, and overdraw it",
    engine.SpentPolicy.FREE_ONLY: "only its free jobs start",
    engine.SpentPolicy.STOP: "none of its jobs start",
}
_recent_nodes: dict[UUID, tuple[float, int, list[engine.Node]]] = {}


@dataclass(frozen=True)
class Fit:
    """A cluster on which a job may run, and how its project stands there."""

    cluster: Cluster
    contract: Contract
    lineage: list[engine.Account]
    """The project first."""

    def check(self, job: Job) -> None:
        check_terms(job, self.cluster, self.contract)
        record, cluster = job_record(job, self.contract), self.cluster
        # A job that is let in by nodes read a moment ago at worst waits, with its reason. None is refused by them.
        until, gpus, nodes = _recent_nodes.get(cluster.identity, (0, 0, []))
        if time.monotonic() > until or gpus != cluster.gpus or engine.why_never_fits(record, nodes, self.lineage):
            nodes = snapshot.nodes_of(cluster)
            _recent_nodes[cluster.identity] = time.monotonic() + NODES_KEPT_S, cluster.gpus, nodes
            if never := engine.why_never_fits(record, nodes, self.lineage):
                raise Refusal(f"This job can never fit on {cluster}. {never.text}")

    @property
    def remaining_gpu_seconds(self) -> int:
        return self.lineage[0].remaining_gpu_seconds or 0

    def warnings(self, job: Job) -> list[str]:
        policy, halt = self.lineage[0].policy, self.cluster.halt
        is_spent = self.remaining_gpu_seconds <= 0 and (job.job_class != "free" or policy is engine.SpentPolicy.STOP)
        spent = [f"{job.project} has no budget left on {self.cluster}, so {_WHEN_SPENT[policy]}."] * is_spent
        return spent + ([halt.text] if halt else [])


class Fits:
    """For any number of jobs, reading each contract and each budget once."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.contracts = cache(lambda cluster: Contracts(cluster, tree))
        self._accruing = cache(lambda cluster: charges.accruing(self._period.starts_at, clock.now(), cluster))
        self._lineage = cache(self._read_lineage)
        self._balances = cache(lambda cluster: snapshot.balances_on(cluster, self._period))

    def of(self, job: Job, cluster: Cluster) -> Fit:
        if cluster.is_observed:
            raise Refusal(f"Tranche only observes {cluster}, and starts nothing there.", field="cluster")
        fit = Fit(cluster, self.contracts(cluster).of(job.project_id), self._lineage(job.project, cluster))
        fit.check(job)
        return fit

    @cached_property
    def _period(self) -> Period:
        return current_period()

    def _read_lineage(self, project: Account, cluster: Cluster) -> list[engine.Account]:
        balances, accruing, lineage = self._balances(cluster), self._accruing(cluster), []
        for each in self.tree.lineage(project):
            balance, cap_gpus = balances.get(each.pk, (0, None))
            lineage.append(
                engine.Account(
                    id=each.pk,
                    parent=each.parent_id,
                    name=str(each),
                    remaining_gpu_seconds=balance - accruing[each.pk],
                    policy=engine.SpentPolicy(self.tree.spent_policy(each)),
                    cap_gpus=cap_gpus,
                )
            )
        return lineage


def check_terms(job: Job, cluster: Cluster, contract: Contract) -> None:
    """Refuse what the contract does not allow. A job that needs a grant of longer protection is tied to one."""
    longest_s = contract.longest_protection_of(job.job_class)
    if job.min_runtime_s > longest_s:
        grants = cluster.protection_grants.filter(project=job.project, expires_at__gt=clock.now())
        grant = grants.filter(protection_s__gte=job.min_runtime_s).first()
        if not grant or job.job_class != Job.Class.BATCH or job.resumable:
            more = " Longer needs leadership's approval, and a job that cannot resume." * (job.job_class == "batch")
            raise Refusal(
                f"On {cluster} a {job.job_class} job is protected for at most {format_duration(longest_s)}.{more}",
                field="min_runtime_s",
            )
        job.protection_grant = grant
    most_gpus = {"debug": contract.debug_gpus, "session": contract.session_gpus}.get(job.job_class, job.gpus)
    if job.gpus > most_gpus:
        raise Refusal(f"On {cluster} a {job.job_class} job has at most {most_gpus} GPUs.", field="gpus_per_replica")
    if job.job_class == Job.Class.SESSION:
        others = job.owner.jobs.filter(job_class=job.job_class, state__in=Job.LIVE).exclude(pk=job.pk)
        if cluster.among(others).count() >= contract.sessions_per_person:
            raise Refusal(f"You have as many sessions as {cluster} allows at once: {contract.sessions_per_person}.")
    if job.job_class == Job.Class.DEBUG:
        left = contract.debug_daily_gpu_seconds - _debugging_gpu_seconds(job, cluster)
        if job.gpus * job.min_runtime_s > left:
            raise Refusal(
                f"You have {format_gpu_hours(max(0, left))} left of the "
                f"{format_gpu_hours(contract.debug_daily_gpu_seconds)} of debugging that {cluster} allows in 24 hours, "
                f"and this job could take {format_gpu_hours(job.gpus * job.min_runtime_s)}. Submit it as a batch job."
            )


def _debugging_gpu_seconds(job: Job, cluster: Cluster) -> int:
    """What a person's debug jobs used in the last day, and all that their other unfinished ones may use."""
    owner, since = job.owner, clock.now() - timedelta(days=1)
    mine = Q(job__owner=owner, job__job_class=Job.Class.DEBUG)
    ended = Attempt.objects.filter(mine, cluster=cluster, ended_at__gt=since).select_related("job")
    unfinished = cluster.among(owner.jobs.filter(job_class=Job.Class.DEBUG, state__in=Job.LIVE).exclude(pk=job.pk))
    used = sum(attempt.charged_gpu_seconds - attempt.refunded_gpu_seconds for attempt in ended)
    return used + sum(other.gpus * other.min_runtime_s for other in unfinished)
