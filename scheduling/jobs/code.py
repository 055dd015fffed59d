"""Where a job's code comes from, and whose checkpoint folder it has."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from django.db.models import Q

from budgets.errors import Conflict, Forbidden, Refusal
from launchers.protocol import Ability
from scheduling.jobs import lookup
from scheduling.jobs.fields import JobFields
from scheduling.models import Cluster, Job

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REPOSITORY = re.compile(r"(https?|ssh|git|file)://\S+|/.+|\w[\w.@-]*:(?![/:]/|:)[^\s]+")
_WITH_PASSWORD = re.compile(r"https?://[^/]*@|\w+://[^/]*:[^/]*@")


def check(request: JobFields) -> None:
    if request.folder and not request.folder.startswith("/"):
        raise Refusal("Give the folder's whole path, as the hosts see it.", field="folder")
    if request.commit and not _COMMIT.fullmatch(request.commit):
        raise Refusal("Give the commit's whole hash, as `git rev-parse HEAD` prints it.", field="commit")
    if request.repository and not _REPOSITORY.fullmatch(request.repository):
        raise Refusal("Give the repository's address, as `git clone` takes it.", field="repository")
    if _WITH_PASSWORD.match(request.repository):
        raise Refusal("Leave the login out of the address. Name the secret GIT_TOKEN instead.", field="repository")
    if request.repository and not request.commit:
        raise Refusal("Say which commit of the repository it runs.", field="commit")
    if request.commit and not (request.repository or request.folder):
        raise Refusal("Say which repository has that commit.", field="repository")
    if (subfolder := PurePosixPath(request.subfolder)).is_absolute() or ".." in subfolder.parts:
        raise Refusal("Give a path inside the repository, such as experiments/scaling.", field="subfolder")


def has_run(job_id: int) -> bool:
    """Whether its checkpoint folder may hold anything."""
    return Job.objects.filter(Q(attempts__started_at__isnull=False) | Q(folder_of__isnull=False), pk=job_id).exists()


def resumed_by(job: Job, request: JobFields, clusters: Sequence[Cluster], size: int) -> Job | None:
    """The job whose checkpoint folder it takes over, on that one's cluster. None if it gets a new folder.

    A replacement keeps the folder of a job that has run, where launchers can do that.
    """
    if request.resumes is None:
        can_keep = size == 1 and all(Ability.RESUME in each.abilities for each in clusters)
        replaced = Job.objects.get(pk=request.replaces) if can_keep and request.replaces else None
        return replaced if replaced and has_run(replaced.pk) and replaced.cluster in clusters else None
    old = lookup.find_job(request.resumes, field="resumes")
    if old.owner_id != job.owner_id or old.key:
        raise Forbidden("Only its owner resumes a job, and only one that was submitted to Tranche.", field="resumes")
    if size > 1:
        raise Refusal(
            "The jobs of an array cannot share one checkpoint folder. Resume each by itself.", field="resumes"
        )
    if old.cluster not in clusters:
        raise Refusal(f"The checkpoints of job {old.pk} are on {old.cluster}. Choose that cluster.", field="cluster")
    in_the_folder = Q(pk=old.folder_number) | Q(folder_of=old.folder_number)
    if (
        other := Job.objects.filter(in_the_folder, owner=job.owner_id, ended_at=None)
        .exclude(pk=request.replaces or 0)
        .first()
    ):
        raise Conflict(f"Job {other.pk} has not ended, and has that checkpoint folder.", field="resumes")
    return old
