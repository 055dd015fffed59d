"""Checking a job against the contract and the clusters, telling its cost, and queueing it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Q

from budgets import clock
from budgets.access import Access
from budgets.accounts import find_project
from budgets.errors import Refusal
from budgets.models import Account, Budget, User
from budgets.periods import current_period
from budgets.tree import Tree
from budgets.units import HOUR_S, format_duration, format_gpu_hours
from scheduling import charges, engine, snapshot, sweeps
from scheduling.clusters import find_cluster
from scheduling.contracts import Contracts
from scheduling.models import Attempt, Cluster, Contract, Job
from scheduling.nudges import nudge

DEFAULT_RETRIES = 2
MAX_REPLICAS = 4096
MAX_PRIORITY = 1000
MAX_RETRIES = 10
MAX_TEXT_LENGTH = 256_000
PRESETS = {"debug": Job.Class.DEBUG, "session": Job.Class.SESSION, "training": Job.Class.BATCH, "free": Job.Class.FREE}
_INTERACTIVE = (Job.Class.DEBUG, Job.Class.SESSION)

_WHEN_SPENT = {
    engine.SpentPolicy.YIELD: "its jobs rank behind those of every project that has some left",
    engine.SpentPolicy.CONTINUE: "its jobs go on, and overdraw it",
    engine.SpentPolicy.FREE_ONLY: "only its free jobs start",
    engine.SpentPolicy.STOP: "none of its jobs start",
}


@dataclass(frozen=True)
class JobRequest:
    project: str = ""
    """It may be empty for a member of only one, and for interactive work, which then goes to their latest."""
    clusters: Sequence[str] = ()
    """In order of preference. It may be empty while the lab has only one, and for interactive work."""
    name: str = ""
    job_class: str = ""
    """If empty: free for a minimum runtime of 0, otherwise batch."""
    replicas: int = 1
    gpus_per_replica: int = 1
    one_per_node: bool = False
    min_runtime_s: int | None = None
    priority: int = 0
    resumable: bool = True
    retries: int | None = None
    cpu_millis: int = 0
    memory_mib: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[str] = ()
    image: str = ""
    command: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[str] = ()
    copies: int = 1
    sweep: sweeps.Sweep = field(default_factory=dict)
    held: bool = False

    @classmethod
    def like(cls, job: Job, access: Access) -> "JobRequest":
        """What would submit an old job again."""
        access.require_member(job.project)
        same = "name job_class replicas gpus_per_replica min_runtime_s resumable retries cpu_millis memory_mib"
        return cls(
            project=job.project.path,
            clusters=[cluster.name for cluster in job.clusters.all()],
            priority=max(-MAX_PRIORITY, min(job.priority, MAX_PRIORITY)),
            **{
                name: getattr(job, name)
                for name in f"{same} one_per_node labels tolerations image command environment mounts".split()
            },
        )

    def with_changes(self, *, preset: str = "", **changes: Any) -> "JobRequest":
        """A preset stands for a class with the contract's defaults, and an old class goes with its minimum runtime."""
        changes = ({"job_class": PRESETS[preset]} if preset else {}) | changes
        if changes.get("job_class", self.job_class) != self.job_class:
            changes = {"min_runtime_s": None, "resumable": True, "retries": None} | changes
        elif "min_runtime_s" in changes and (changes["min_runtime_s"] == 0) != (self.job_class == Job.Class.FREE):
            changes = {"job_class": ""} | changes
        return replace(self, **changes)


@dataclass(frozen=True)
class Fit:
    """A cluster on which a job may run, and how its project stands there."""

    cluster: Cluster
    contract: Contract
    lineage: list[engine.Account]
    """The project first."""

    @classmethod
    def of(cls, job: Job, cluster: Cluster, tree: Tree) -> "Fit":
        if cluster.is_observed:
            raise Refusal(f"Tranche only observes {cluster}, and starts nothing there.", field="cluster")
        fit = cls(cluster, Contracts(cluster, tree).of(job.project_id), _lineage(job.project, cluster, tree))
        fit.check(job)
        return fit

    def check(self, job: Job) -> None:
        check_terms(job, self.cluster, self.contract)
        record = snapshot.job_record(job, self.contract)
        if never := engine.why_never_fits(record, snapshot.nodes_of(self.cluster), self.lineage):
            raise Refusal(f"This job can never fit on {self.cluster}. {never.text}")

    @property
    def remaining_gpu_seconds(self) -> int:
        return self.lineage[0].remaining_gpu_seconds or 0

    def warnings(self, job: Job) -> list[str]:
        policy, halt = self.lineage[0].policy, self.cluster.halt
        is_spent = self.remaining_gpu_seconds <= 0 and (job.job_class != "free" or policy is engine.SpentPolicy.STOP)
        spent = [f"{job.project} has no budget left on {self.cluster}, so {_WHEN_SPENT[policy]}."] * is_spent
        return spent + ([halt.text] if halt else [])


@dataclass(frozen=True)
class Quote:
    """What a job would be and cost. The job is not saved."""

    job: Job
    """The first, if it is an array."""
    fits: list[Fit]
    jobs: int
    tree: Tree

    @property
    def remaining_gpu_seconds(self) -> int:
        """Of the project's budget on the first cluster."""
        return self.fits[0].remaining_gpu_seconds

    @property
    def warnings(self) -> list[str]:
        return [warning for fit in self.fits for warning in fit.warnings(self.job)]

    @property
    def hourly_gpu_seconds(self) -> int:
        return 0 if self.job.job_class == Job.Class.FREE else self.job.gpus * HOUR_S

    @property
    def protected_gpu_seconds(self) -> int:
        return self.job.gpus * self.job.min_runtime_s

    @property
    def summary(self) -> str:
        if self.jobs == 1:
            return self._of_one()
        together = f" Together that is {format_gpu_hours(self.jobs * self.hourly_gpu_seconds)} an hour."
        return f"{self.jobs:,} jobs. {self._of_one()}{together if self.hourly_gpu_seconds else ''}"

    def _of_one(self) -> str:
        job, contract = self.job, self.fits[0].contract
        runtime, cost = format_duration(job.min_runtime_s), format_gpu_hours(self.protected_gpu_seconds)
        if job.job_class == Job.Class.FREE:
            notice = format_duration(contract.free_notice_s)
            return f"A free job costs nothing. It runs on idle GPUs, and must leave them at {notice} notice."
        if job.job_class == Job.Class.BATCH:
            hourly = format_gpu_hours(self.hourly_gpu_seconds)
            return (
                f"A batch job: it costs {hourly} for each hour that it runs, and is protected for {runtime} ({cost})."
            )
        kind = "A debug job: it goes first" if job.job_class == Job.Class.DEBUG else "A session: it can be renewed"
        return f"{kind}, ends after {runtime}, and costs at most {cost}."


def quote(*, actor: User, request: JobRequest) -> Quote:
    """Check a request exactly as submitting it would."""
    access, is_interactive = Access(actor), request.job_class in _INTERACTIVE
    project = find_project(request.project) if request.project else _usual_project(access, is_interactive)
    access.require_member(project)
    clusters = _clusters(request.clusters, any_will_do=is_interactive)
    contracts = [Contracts(cluster, access.tree).of(project.pk) for cluster in clusters]
    job = job_from(actor, project, clusters[0], contracts, request)
    size, fits, refusals = sweeps.size_of(job, request.copies, request.sweep), [], []
    for cluster in clusters:
        try:
            fits.append(Fit.of(job, cluster, access.tree))
        except Refusal as refusal:
            refusals.append(refusal)
    if refusals and (request.clusters or not fits):
        raise refusals[0]
    job.cluster = fits[0].cluster
    return Quote(job, fits, size, access.tree)


@transaction.atomic
def submit(*, actor: User, request: JobRequest) -> Quote:
    """Queue a job or an array. The quote that is returned holds it, saved."""
    if request.job_class in _INTERACTIVE:
        # These have limits per person, which two submissions at once must not both slip under.
        User.objects.select_for_update(no_key=True).get(pk=actor.pk)
    accepted = quote(actor=actor, request=request)
    if request.held:
        accepted.job.state, accepted.job.queued_at = Job.State.HELD, None
    first, *others = sweeps.members(accepted.job, request.copies, request.sweep)
    first.save()
    if others:
        for job in (first, *others):
            job.array = first.pk
        first.save(update_fields=["array"])
        Job.objects.bulk_create(others, batch_size=200)
    eligible = Job.clusters.through
    eligible.objects.bulk_create(
        eligible(job_id=job.pk, cluster_id=fit.cluster.pk) for job in (first, *others) for fit in accepted.fits
    )
    nudge(fit.cluster.pk for fit in accepted.fits)
    return replace(accepted, job=first)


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
    mine = cluster.among(Job.objects.filter(owner=job.owner, job_class=job.job_class).exclude(pk=job.pk))
    if job.job_class == Job.Class.SESSION and mine.filter(state__in=Job.LIVE).count() >= contract.sessions_per_person:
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


def _usual_project(access: Access, is_interactive: bool) -> Account:
    projects = {project.pk: project for project in access.projects}
    if not projects:
        raise Refusal("You belong to no project yet. A project's manager can add you.", field="project")
    if len(projects) == 1:
        return access.projects[0]
    latest = access.user.jobs.order_by("-pk").values_list("project", flat=True)[:1] if is_interactive else []
    if usual := [projects[pk] for pk in latest if pk in projects]:
        return usual[0]
    names = ", ".join([*map(str, access.projects[:8]), *["…"] * (len(projects) > 8)])
    raise Refusal(f"Name one of your projects: {names}.", field="project")


def _lineage(project: Account, cluster: Cluster, tree: Tree) -> list[engine.Account]:
    accounts, period = list(tree.lineage(project)), current_period()
    rows = Budget.objects.filter(cluster=cluster, period=period, account__in=accounts)
    found = rows.values_list("account", F("own_gpu_seconds") - F("charged_gpu_seconds"), "cap_gpus")
    budgets = {account_id: (balance, cap_gpus) for account_id, balance, cap_gpus in found}
    accruing = charges.accruing(period.starts_at, clock.now(), cluster, [project.pk])
    return [
        engine.Account(
            id=each.pk,
            parent=each.parent_id,
            name=str(each),
            remaining_gpu_seconds=budgets.get(each.pk, (0, None))[0] - accruing[each.pk],
            policy=engine.SpentPolicy(tree.spent_policy(each)),
            cap_gpus=budgets.get(each.pk, (0, None))[1],
        )
        for each in accounts
    ]


def _clusters(names: Sequence[str], *, any_will_do: bool) -> list[Cluster]:
    clusters = [find_cluster(name) for name in names] or list(Cluster.objects.select_related("contract"))
    if not clusters:
        raise Refusal("There is no cluster yet. An operator can add one.", field="cluster")
    if not names and len(clusters) > 1 and not any_will_do:
        raise Refusal(f"Name one or more clusters: {', '.join(map(str, clusters))}.", field="cluster")
    return list(dict.fromkeys(clusters))


def job_from(owner: User, project: Account, cluster: Cluster, contracts: list[Contract], request: JobRequest) -> Job:
    job_class = request.job_class or (Job.Class.FREE if request.min_runtime_s == 0 else Job.Class.BATCH)
    if job_class not in Job.Class.values:
        raise Refusal(f"A job's class is one of {', '.join(Job.Class.values)}.", field="job_class")
    min_runtime_s = request.min_runtime_s
    if min_runtime_s is None:
        longest_s = min(contract.longest_protection_of(job_class) for contract in contracts)
        min_runtime_s = min(longest_s, contracts[0].default_protection_s)
    if min_runtime_s < 0 or (min_runtime_s == 0) != (job_class == Job.Class.FREE):
        raise Refusal("A free job has no minimum runtime, and every other job needs one.", field="min_runtime_s")
    is_interactive = job_class in _INTERACTIVE
    retries = request.retries if request.retries is not None else DEFAULT_RETRIES
    for name, words, value, least, most in [
        ("replicas", "Replicas", request.replicas, 1, MAX_REPLICAS),
        ("gpus_per_replica", "GPUs per replica", request.gpus_per_replica, 1, 2**15),
        ("priority", "Priority", request.priority, -MAX_PRIORITY, MAX_PRIORITY),
        ("retries", "Retries", retries, 0, MAX_RETRIES),
        ("cpu_millis", "Thousandths of a CPU", request.cpu_millis, 0, 10**9),
        ("memory_mib", "MiB of memory", request.memory_mib, 0, 10**9),
    ]:
        if not least <= value <= most:
            raise Refusal(f"{words} must lie between {least:,} and {most:,}.", field=name)
    text = json.dumps([request.command, request.environment, request.mounts, request.labels], ensure_ascii=False)
    if len(text) > MAX_TEXT_LENGTH:
        raise Refusal(f"Command, environment, mounts and labels have at most {MAX_TEXT_LENGTH:,} characters together.")
    resumable = request.resumable and not is_interactive
    now = clock.now()
    return Job(
        name=request.name,
        owner=owner,
        project=project,
        cluster=cluster,
        job_class=job_class,
        replicas=request.replicas,
        gpus_per_replica=request.gpus_per_replica,
        one_per_node=request.one_per_node,
        min_runtime_s=min_runtime_s,
        priority=request.priority,
        resumable=resumable,
        retries=retries if resumable or request.retries else 0,
        cpu_millis=request.cpu_millis,
        memory_mib=request.memory_mib,
        labels=dict(request.labels),
        tolerations=list(request.tolerations),
        image=request.image,
        command=list(request.command),
        environment=dict(request.environment),
        mounts=list(request.mounts),
        submitted_at=now,
        queued_at=now,
    )
