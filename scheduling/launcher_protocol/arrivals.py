"""Jobs submitted through Slurm or Kubernetes: queueing them, and cancelling those that have left the cluster."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property

from django.db import transaction

from budgets import clock, database
from budgets.errors import Refusal
from budgets.units import format_duration
from launchers.protocol import OTHER_SCOPES, WITHDRAWN, Arrival, ScopeKind
from notifications.fault_isolation import set_aside_on_error
from scheduling import engine
from scheduling.clusters.contracts import Contracts
from scheduling.cycle import snapshot
from scheduling.cycle.triggers import trigger_cycle
from scheduling.jobs import actions, time_limits
from scheduling.jobs.admission import check_contract, check_fit
from scheduling.jobs.fields import RoleFields
from scheduling.jobs.spec import MAX_NODE_CHOICE_LENGTH, JobRequest, build_job
from scheduling.launcher_protocol import feed
from scheduling.launcher_protocol.account_mappings import AccountMappings
from scheduling.models import Cluster, Job

_KEYS_AT_ONCE = 10_000
_REQUEST_FIELDS = [
    each.name for each in fields(Arrival) if each.name not in ("key", "payer", "time_limit_s", "waits_for")
]


@dataclass
class RollCallAnswer:
    refused: dict[str, str] = field(default_factory=dict)
    terms: dict[str, str] = field(default_factory=dict)
    ended: dict[str, str] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)


@transaction.atomic
def report(
    cluster: Cluster,
    *,
    epoch: int,
    arrivals: Sequence[Arrival],
    present: Collection[str] | None,
    withdraws: bool = True,
) -> RollCallAnswer:
    """Queue the new arrivals. If it `withdraws`, cancel the jobs that are not `present`. Each job fails alone."""
    database.lock_admissions(shared=True)
    cluster.lock()
    feed.require_lease(cluster, epoch)
    answer, arrived = RollCallAnswer(), cluster.jobs.exclude(key="")
    known = {job.key: job for job in arrived.filter(key__in=[each.key for each in arrivals])}
    for arrival in (each for each in arrivals if each.key in known and known[each.key].state in Job.LIVE):
        _update(known[arrival.key], arrival)
        trigger_cycle([cluster.pk])
    if new := {each.key: each for each in arrivals if each.key not in known}:
        queue = _ArrivalQueue(cluster)
        for key, arrival in new.items():
            answer.refused[key] = "Tranche met an error, and its operators have been told."
            with set_aside_on_error(f"queue a job that was submitted in {cluster}", f"/clusters/{cluster}/launcher/"):
                try:
                    if terms := queue.add(arrival):
                        answer.terms[key] = terms
                    del answer.refused[key]
                except Refusal as refusal:
                    answer.refused[key] = str(refusal)
        trigger_cycle([cluster.pk])
    if present is not None:
        live = dict(arrived.filter(state__in=Job.LIVE).values_list("key", "pk"))
        gone = live.keys() - {*present, *new} if withdraws else ()
        for job in Job.objects.filter(pk__in=[live[key] for key in gone]).order_by("pk"):
            with set_aside_on_error(f"cancel {job}, which has left {cluster}", f"/jobs/{job.pk}/"):
                actions.cancel_with_reason(job, WITHDRAWN)
        others = sorted(set(present) - live.keys())
        for start in range(0, len(others), _KEYS_AT_ONCE):
            ended = arrived.filter(key__in=others[start : start + _KEYS_AT_ONCE]).values_list("key", "end_reason")
            answer.ended |= {key: reason or "It has completed." for key, reason in ended}
        answer.unknown = [key for key in others if key not in answer.ended]
    return answer


def stated_limits(cluster: Cluster) -> dict[str, str]:
    """In words, what a job without a time limit gets, by the accounts for which that differs from the rest."""
    contracts = Contracts(cluster)
    usual_s = contracts.base.stated_limit_s
    stated = {OTHER_SCOPES: format_duration(usual_s)}
    for name, projects in AccountMappings(cluster).projects_by_account().items() if contracts.overrides else ():
        if (limits_s := {contracts.of(project.pk).stated_limit_s for project in projects}) - {usual_s}:
            stated[name] = " or ".join(map(format_duration, sorted(limits_s)))
    return stated


def _update(job: Job, arrival: Arrival) -> None:
    """It keeps its place. Slurm lets only operators lengthen a job, but Kubernetes lets its owner."""
    time_limits.follow_changed_limit(job, arrival, may_grow=arrival.payer.kind is ScopeKind.ACCOUNT)
    has_fitting_labels = JobRequest(labels=arrival.labels).node_choice_length <= MAX_NODE_CHOICE_LENGTH
    job.labels, job.waits_for = arrival.labels if has_fitting_labels else job.labels, arrival.waits_for
    job.save(update_fields=["labels", "waits_for"])


class _ArrivalQueue:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.mappings = cluster, AccountMappings(cluster)
        self.contracts = Contracts(cluster, self.mappings.tree)

    def add(self, arrival: Arrival) -> str:
        """Returns what to tell its owner. It has no retries: the cluster decides whether a failed job runs again."""
        project = self.mappings.project(arrival.payer)
        owner, contract = self.mappings.person(arrival.payer, project), self.contracts.of(project.pk)
        request = JobRequest(project.path, retries=0, **{name: getattr(arrival, name) for name in _REQUEST_FIELDS})
        roles = [RoleFields(**asdict(role)) for role in arrival.roles]
        request = replace(request, resumable=arrival.resumable is not False, roles=roles)
        job = build_job(owner, project, self.cluster, [contract], request)
        if not job.gpus:
            raise Refusal("It needs no GPU, so it is not Tranche's to schedule.")
        time_limits.apply_to_arrival(job, arrival, contract)
        check_contract(job, self.cluster, contract)
        check_fit(job, self.cluster, contract, *self._nodes_and_accounts)
        job.key, job.waits_for = arrival.key, arrival.waits_for
        job.save()
        Job.clusters.through.objects.create(job=job, cluster=self.cluster)
        if terms := time_limits.terms_of(job, arrival, contract):
            job.notes.create(code="time-limit", text=terms)
        return terms

    @cached_property
    def _nodes_and_accounts(self) -> tuple[list[engine.Node], list[engine.Account]]:
        return snapshot.nodes_of(self.cluster), snapshot.accounts_of(self.cluster, self.mappings.tree, clock.now())
