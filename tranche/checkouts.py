"""What a job needs in order to run the code of a folder on this machine."""

import os
import re
import secrets
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tranche.records import JobRequest


@dataclass(frozen=True)
class Code:
    request: JobRequest
    """Fields to submit the job with."""
    changed_files: int = 0
    """Those that differ from the commit, or are new and not ignored."""

    @property
    def summary(self) -> str:
        folder, commit = self.request.get("folder", "its own folder"), self.request.get("commit", "")[:10]
        if repository := self.request.get("repository"):
            return f"It runs in {folder} where the hosts share that, or else at commit {commit} of {repository}."
        return f"It runs in {folder}, where the hosts share that."

    @property
    def warning(self) -> str:
        if self.request.get("commit") and not self.request.get("repository"):
            return "This commit is not pushed. The job fails on hosts that do not share this folder."
        files = "1 file has" if self.changed_files == 1 else f"{self.changed_files:,} files have"
        text = f"{files} changes that are not pushed. Hosts that do not share this folder run the commit without them."
        return text if self.changed_files else ""


def code_in(folder: str | Path = ".") -> Code:
    """The folder, and if it lies in a git checkout, its commit and a repository that has it."""
    path = Path(folder).resolve()
    request: JobRequest = {"folder": str(path) if os.name == "posix" else ""}
    found = _git(path, "rev-parse", "--absolute-git-dir", "--show-prefix", "HEAD").split("\n")
    if len(found) < 3:
        return Code(request)
    git_dir, subfolder, commit = found[:3]
    request |= {"folder_mark": _mark(Path(git_dir)), "commit": commit, "repository": _repository_with_head(path)}
    request["subfolder"] = subfolder.rstrip("/")
    return Code(request, len(_git(path, "status", "--porcelain").splitlines()))


def _mark(git_dir: Path) -> str:
    """A file by which a host tells this checkout from another clone at the same path, whose code may be old."""
    with suppress(OSError):
        mark = min(git_dir.glob("tranche-*"), default=git_dir / f"tranche-{secrets.token_hex(8)}")
        mark.touch()
        return str(mark)
    return str(git_dir)


def _repository_with_head(path: Path) -> str:
    branches = _git(path, "for-each-ref", "--contains=HEAD", "--format=%(refname)", "refs/remotes").splitlines()
    for remote in sorted(_git(path, "remote").splitlines(), key=lambda name: name != "origin"):
        if any(branch.startswith(f"refs/remotes/{remote}/") for branch in branches):
            url = _git(path, "remote", "get-url", remote).strip()
            return re.sub(r"^(https?://)[^/]*@", r"\1", url) if ":" in url or url.startswith("/") else ""
    return ""


def _git(path: Path, *arguments: str) -> str:
    """Empty if it fails, or if there is no git."""
    try:
        return os.fsdecode(subprocess.run(["git", *arguments], cwd=path, capture_output=True, check=True).stdout)
    except (OSError, subprocess.CalledProcessError):
        return ""
