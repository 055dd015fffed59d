"""Where the pods of a submitted job keep its checkpoints and its code."""

from collections.abc import Sequence
from dataclasses import replace

from launchers.job_code import in_its_code
from launchers.protocol import Work

CHECKPOINTS = "/tranche/checkpoints"
"""The job's folder on the jobs claim."""
CODE = "/tranche/code"
"""Without that claim, an empty volume of each pod's own."""
_REQUIRE_GIT = """
command -v git >/dev/null || {
  echo "tranche: the image has no git to fetch the code with. Add git to it, or submit with --no-code" >&2; exit 125
}
exec "$@"
"""


def in_fetched_code(job: Work, command: Sequence[str], folder: str) -> list[str]:
    """A pod never has its owner's folder, and a path of the same name in its image is something else."""
    if not (command and job.repository):
        return list(command)
    fetching = in_its_code(replace(job, folder="", folder_mark=""), command, folder)
    return ["/bin/sh", "-c", _REQUIRE_GIT, "tranche", *fetching]
