"""Building a lab from a description, as the demo and a live replay both do."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from budgets import accounts, clock
from budgets.models import Account, User
from budgets.periods import period_at
from budgets.units import HOUR_S
from governance.plans import edits
from governance.plans.publishing import publish_now
from scheduling.jobs.spec import JobRequest
from scheduling.models import Cluster, Job
from scheduling.simulation.scenario import ScenarioJob


def create_tree(leader: User, lab: Account, project_paths: Iterable[str]) -> dict[str, Account]:
    """Make these projects and all that lies above them, and return every account by its path."""
    made = {"": lab}
    for path in project_paths:
        names = path.split("/")
        for depth, name in enumerate(names, start=1):
            here, parent = "/".join(names[:depth]), made["/".join(names[: depth - 1])]
            if here not in made:
                made[here] = accounts.create_account(actor=leader, parent=parent, name=name, is_project=here == path)
    return made


def grant_rates(leader: User, cluster: Cluster, gpus: Mapping[Account, float], until: datetime, reason: str) -> None:
    """Set budgets that entitle each project to so many GPUs from now on, in every period up to a moment."""
    start = clock.now()
    while start <= until:
        period = period_at(start)
        seconds = clock.seconds_between(start, period.ends_at)
        lines = [edits.hours(cluster, each.pk, int(rate * seconds) // HOUR_S * HOUR_S) for each, rate in gpus.items()]
        publish_now(actor=leader, title=f"Budgets on {cluster}", period=period, edits=lines, reason=reason)
        start = period.ends_at


def request_for(job: ScenarioJob, cluster: Cluster) -> JobRequest:
    """A scenario's job as a submission, whose command makes an emulated launcher take as long as its work."""
    return JobRequest(
        project=job.project,
        clusters=[cluster.name],
        name=job.name[:200],
        job_class=job.kind if job.min_runtime_s else Job.Class.FREE,
        replicas=job.replicas,
        gpus_per_replica=job.gpus_per_replica,
        min_runtime_s=job.min_runtime_s,
        priority=job.priority,
        command=["sleep", str(job.work_s)],
    )
