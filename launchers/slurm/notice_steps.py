"""The steps that carry SIGTERM into a job. `scancel` cannot choose among its processes, and `on_node.py` can."""

import logging
import os
import pwd
import re
import subprocess
import tempfile
import time
from collections.abc import Collection
from enum import Enum, StrEnum, auto
from pathlib import Path

from launchers import processes
from launchers.slurm import commands, on_node
from launchers.slurm.jobs import SlurmJob

NOTICE_STEP = "tranche-notice"
ANSWER_WITHIN_S = 10
_PYTHON = "/usr/bin/python3"
_SOURCE = "".join(Path(str(module.__file__)).read_text() for module in (processes, on_node)).encode()

log = logging.getLogger(__name__)


class Errand(StrEnum):
    """`on_node.py` says what each does."""

    TELL = auto()
    WAIT = auto()
    END = auto()
    RESUME = auto()


class StepProgress(Enum):
    STARTING = auto()
    WAITING = auto()
    """It has done its errand on every node, and some of the job's programs still run."""
    FINISHED = auto()
    FAILED = auto()


class NoticeSteps:
    """At most one for each attempt. They run beside the launcher, which they never hold up."""

    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}

    def start(self, attempt: int, job: SlurmJob, errand: Errand) -> None:
        self.stop(attempt)
        self._steps[attempt] = _Step(job, errand)

    def stop(self, attempt: int) -> None:
        if step := self._steps.pop(attempt, None):
            step.stop()

    def keep_only(self, attempts: Collection[int]) -> None:
        for attempt in self._steps.keys() - attempts:
            self.stop(attempt)

    def poll(self) -> bool:
        """Returns whether any has come further. Call it before a listing, which then shows what the job did before."""
        before = [step.progress for step in self._steps.values()]
        return [step.poll() for step in self._steps.values()] != before

    def progress(self, attempt: int) -> StepProgress | None:
        """As of the last poll. None if it was started before the launcher was."""
        return self._steps[attempt].progress if attempt in self._steps else None

    def log_failure(self, attempt: int) -> None:
        log.warning("Attempt %d: the step for its notice has failed: %s", attempt, self._steps[attempt].said[-500:])


class _Step:
    """An `srun` for each of the job's components."""

    def __init__(self, job: SlurmJob, errand: Errand) -> None:
        self.progress, self.said = StepProgress.STARTING, ""
        running = [each for each in job.components if each.is_running]
        self._nodes, self._due = sum(len(each.nodes) for each in running), time.monotonic() + ANSWER_WITHIN_S
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._sruns: list[subprocess.Popen[bytes]] = []
        try:
            for component in running:
                self._sruns.append(self._start(job, component, errand))
        except (OSError, KeyError, ValueError) as error:
            self.progress, self.said = StepProgress.FAILED, str(error)

    def _start(self, job: SlurmJob, component: SlurmJob, errand: Errand) -> subprocess.Popen[bytes]:
        nodes, group = len(component.nodes), f"--het-group={component.offset}" * bool(job.followers)
        size = f"--nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --cpus-per-task=1 --gres=none"
        step = f"srun --jobid={job.raw_id} {group} --job-name={NOTICE_STEP} --overlap --mpi=none --quiet {size}"
        variables = {on_node.BESIDE: job.raw_ids, on_node.COMPONENT: component.raw_id}
        with tempfile.TemporaryFile() as source:
            source.write(_SOURCE)
            source.seek(0)
            return subprocess.Popen(
                [*step.split(), _PYTHON, "-I", "-S", "-", errand],
                stdin=source,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
                **commands.surroundings(variables, _owner_of(job)),
            )

    def poll(self) -> StepProgress:
        if self.progress in (StepProgress.STARTING, StepProgress.WAITING):
            statuses = [srun.poll() for srun in self._sruns]
            self.said = os.pread(self._output.fileno(), 1 << 20, 0).decode(errors="replace")
            counts = re.findall(r"(?m)^found (\d+)$", self.said)
            # If it finds no process at all, the nodes hide a job's steps from each other.
            if not any(statuses) and len(counts) >= self._nodes and any(map(int, counts)):
                self.progress = StepProgress.WAITING if None in statuses else StepProgress.FINISHED
            elif any(statuses) or None not in statuses or time.monotonic() > self._due:
                self.progress = StepProgress.FAILED
        return self.progress

    def stop(self) -> None:
        """On SIGTERM srun ends its step first. Python collects its exit status when it next starts a command."""
        for srun in self._sruns:
            srun.terminate()
        self._output.close()


def _owner_of(job: SlurmJob) -> pwd.struct_passwd:
    """A node refuses a step whose group is not the job's."""
    user = pwd.getpwuid(int(job.uid))
    return pwd.struct_passwd((*user[:3], int(job.gid), *user[4:]))
