"""Checking a job against the contract and the clusters, telling its cost, and queueing it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction
from django.db.models import Q

from budgets import clock
from budgets.access import Access
from budgets.accounts import find_project
from budgets.errors import Refusal
from budgets.models import Account, User
from budgets.tree import Tree
from budgets.units import HOUR_S, format_duration, format_gpu_hours
from scheduling import engine, snapshot
from scheduling.clusters import find_cluster
from scheduling.contracts import Contracts
from scheduling.models import Attempt, Cluster, Contract, Job
from scheduling.nudges import nudge

DEFAULT_RETRIES = 2
MAX_REPLICAS = 4096
MAX_PRIORITY = 1000
MAX_RETRIES = 10
MAX_TEXT_LENGTH = 256_000

_WHEN_SPENT = {
    engine.SpentPolicy.YIELD: "its jobs rank behind those of every project that has some left",
    engine.SpentPolicy.CONTINUE: "its jobs go on, and overdraw it",
    engine.SpentPolicy.FREE_ONLY: "only its free jobs start",
    engine.SpentPolicy.STOP: "none of its jobs start",
}


@dataclass(frozen=True)
class JobRequest:
    project: str
    clusters: Sequence[str] = ()
    """In order of preference. It may be empty while the lab has only one."""
    name: str = ""
    job_class: str = ""
    """If empty: free for a minimum runtime of 0, otherwise batch."""
    replicas: int = 1
    gpus_per_replica: int = 1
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


@dataclass(frozen=True)
class Quote:
    """What a job would be and cost. The job is not saved."""

    job: Job
    clusters: list[Cluster]
    remaining_gpu_seconds: int
    """Of the project's budget on the first cluster."""
    contract: Contract
    """As it applies to the project on the first cluster."""
    warnings: list[str]

    @property
    def hourly_gpu_seconds(self) -> int:
        return 0 if self.job.job_class == Job.Class.FREE else self.job.gpus * HOUR_S

    @property
    def protected_gpu_seconds(self) -> int:
        return self.job.gpus * self.job.min_runtime_s

    @property
    def summary(self) -> str:
        job, contract = self.job, self.contract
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
    tree = Tree.load()
    project = find_project(request.project)
    Access(actor, tree).require_member(project)
    clusters = _clusters(request.clusters)
    contracts = [Contracts(cluster, tree).of(project.pk) for cluster in clusters]
    job = job_from(actor, project, clusters[0], contracts, request)
    warnings, remaining = [], []
    for cluster, contract in zip(clusters, contracts, strict=True):
        if cluster.is_observed:
            raise Refusal(f"Tranche only observes {cluster}, and starts nothing there.", field="cluster")
        check_terms(job, cluster, contract)
        accounts = snapshot.accounts_of(cluster, tree, job.submitted_at)
        record = snapshot.job_record(job, contract)
        if never := engine.why_never_fits(record, snapshot.nodes_of(cluster), accounts):
            raise Refusal(f"This job can never fit on {cluster}. {never.text}")
        account = next(each for each in accounts if each.id == project.pk)
        remaining.append(account.remaining_gpu_seconds or 0)
        if remaining[-1] <= 0 and (job.job_class != Job.Class.FREE or account.policy is engine.SpentPolicy.STOP):
            warnings.append(f"{project} has no budget left on {cluster}, so {_WHEN_SPENT[account.policy]}.")
        if cluster.is_stale:
            warnings.append(f"The launcher of {cluster} is silent, and nothing starts there until it is back.")
    return Quote(job, clusters, remaining[0], contracts[0], warnings)


@transaction.atomic
def submit(*, actor: User, request: JobRequest) -> Quote:
    """Queue a job. The quote that is returned holds it, saved."""
    if request.job_class in (Job.Class.DEBUG, Job.Class.SESSION):
        # These have limits per person, which two submissions at once must not both slip under.
        User.objects.select_for_update(no_key=True).get(pk=actor.pk)
    accepted = quote(actor=actor, request=request)
    accepted.job.save()
    accepted.job.clusters.add(*accepted.clusters)
    nudge(cluster.pk for cluster in accepted.clusters)
    return accepted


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
    mine = cluster.among(Job.objects.filter(owner=job.owner, job_class=job.job_class))
    if job.job_class == Job.Class.SESSION and mine.filter(state__in=Job.LIVE).count() >= contract.sessions_per_person:
        raise Refusal(f"You have as many sessions as {cluster} allows at once: {contract.sessions_per_person}.")
    if job.job_class == Job.Class.DEBUG:
        left = contract.debug_daily_gpu_seconds - _debugging_gpu_seconds(job.owner, cluster)
        if job.gpus * job.min_runtime_s > left:
            raise Refusal(
                f"You have {format_gpu_hours(max(0, left))} left of the "
                f"{format_gpu_hours(contract.debug_daily_gpu_seconds)} of debugging that {cluster} allows in 24 hours, "
                f"and this job could take {format_gpu_hours(job.gpus * job.min_runtime_s)}. Submit it as a batch job."
            )


def _debugging_gpu_seconds(owner: User, cluster: Cluster) -> int:
    """What a person's debug jobs used in the last day, and all that the unfinished ones may use."""
    since = clock.now() - timedelta(days=1)
    mine = Q(job__owner=owner, job__job_class=Job.Class.DEBUG)
    ended = Attempt.objects.filter(mine, cluster=cluster, ended_at__gt=since).select_related("job")
    unfinished = cluster.among(owner.jobs.filter(job_class=Job.Class.DEBUG, state__in=Job.LIVE))
    used = sum(attempt.charged_gpu_seconds - attempt.refunded_gpu_seconds for attempt in ended)
    return used + sum(job.gpus * job.min_runtime_s for job in unfinished)


def _clusters(names: Sequence[str]) -> list[Cluster]:
    clusters = [find_cluster(name) for name in names] or list(Cluster.objects.select_related("contract"))
    if not clusters:
        raise Refusal("There is no cluster yet. An operator can add one.", field="cluster")
    if not names and len(clusters) > 1:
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
    is_interactive = job_class in (Job.Class.DEBUG, Job.Class.SESSION)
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
