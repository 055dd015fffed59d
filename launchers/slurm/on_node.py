"""What a notice's step does on each node of a job, as the job's owner. It is sent there after `processes.py`.

tell    Pause the job's scripts, signal its programs, and wait until those have exited.
wait    The same without the signal, for a launcher that has restarted.
end     Leave a SIGTERM for each script, so that it runs no further line when Slurm wakes it to end the job.
resume  Let the scripts go on.
"""

import os
import re
import signal
import subprocess
import sys
import time

if __package__:
    from launchers.processes import Audience, audience, environment, have_exited, processes, signal_each, tell

BESIDE = "TRANCHE_BESIDE_SLURM_JOB"
"""In the steps that Tranche adds to a job, it has the ids of the job's components, separated by commas."""
COMPONENT = "TRANCHE_SLURM_COMPONENT"
"""The id of the one that has this node. SLURM_JOB_ID is always the first's."""
POLL_S = 0.2


def run_errand(errand: str) -> None:
    found = tell(_audience) if errand == "tell" else _audience()
    if errand == "end":
        signal_each(
            [pid for pid, process in processes().items() if process.is_paused and pid in found.wrappers], signal.SIGTERM
        )
    elif errand == "resume":
        signal_each(found.wrappers, signal.SIGCONT)
    print(f"found {len(found.wrappers) + len(found.programs)}", flush=True)
    while errand in ("tell", "wait") and not have_exited(found):
        time.sleep(POLL_S)


def _audience() -> Audience:
    listed, table, ids = _pids_by_step(), processes(), os.environ[BESIDE]
    steps = (pids for pids in listed.values() if not any(environment(pid).get(BESIDE) == ids for pid in pids))
    own = {pid for pids in steps for pid in pids if pid in table and table[pid].title != "slurmstepd"}
    return audience([pid for pid in own if table[pid].parent not in own], table)


def _pids_by_step() -> dict[str, list[int]]:
    """Without the step `extern`, which has its owner's ssh sessions. A step that has just ended makes scontrol fail."""
    command = ["scontrol", "listpids", os.environ[COMPONENT], os.environ["SLURMD_NODENAME"]]
    listed: dict[str, list[int]] = {}
    for pid, step in re.findall(
        r"(?m)^(\d+) +\S+ +(\S+)", subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    ):
        if step != "extern":
            listed.setdefault(step, []).append(int(pid))
    return listed


if __name__ == "__main__":
    run_errand(sys.argv[1])
