"""Where a job's code comes from."""

import re
from pathlib import PurePosixPath

from budgets.errors import Refusal
from scheduling.jobs.fields import JobFields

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
