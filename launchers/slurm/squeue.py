"""Listing Slurm's jobs with `squeue`."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from formats.errors import UnreadableFile
from formats.slurm.fractional_gpus import names_parts
from formats.slurm.gres import gres_from_tres, parse_gres
from formats.slurm.hostlist import expand_hostlist
from formats.slurm.sacct_record import seconds_of
from launchers.driver import ClusterError
from launchers.slurm import commands
from launchers.slurm.jobs import WAITING, SlurmJob, with_followers
from launchers.slurm.stamps import AdminComment

FIELDS = """
    JobID JobArrayID State Reason PriorityLong admin_comment UserName Account Partition Name Comment SubmitTime
    EligibleTime StartTime EndTime RestartCnt exit_code MinTime NumNodes NumCPUs NumTasks Sockets MinMemory tres-alloc
    TimeLimit NTPerNode mem-per-tres UserID GroupID QOS Reservation Licenses Threads
    tres-per-node tres-per-job tres-per-task tres-per-socket cpus-per-tres OverSubscribe Dependency Feature ReqNodes
    NodeList Requeue BatchFlag HetJobID HetJobOffset
""".split()  # noqa: SIM905
FIELDS_SINCE = {"ExcNodes": (24, 5), "Exclusive": (26, 5)}
_MARK = re.compile(r" ?\[tranche:(held|changed)\]")
_THROTTLE = re.compile(r"JobId=\d+ ArrayJobId=\d+ ArrayTaskId=\S+ ArrayTaskThrottle=(\d+)")
_MIB = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


class SlurmQueue:
    def __init__(self, version: tuple[int, int]) -> None:
        self.fields = FIELDS + [name for name, since in FIELDS_SINCE.items() if version >= since]
        self._parsed: dict[tuple[str, ...], SlurmJob] = {}
        self._throttles: dict[tuple[str, int], int] = {}
        self._excluded: dict[tuple[str, int], str] = {}

    def read(self) -> dict[str, SlurmJob]:
        """Every job, by id. Names and comments may hold anything, so fields end in a mark that nobody can foresee."""
        mark = f"|{secrets.token_hex(8)}|"
        # In the environment, where `ps` does not show it.
        layout = {"SQUEUE_FORMAT2": ",".join(f"{name}:0{mark}" for name in self.fields)}
        jobs = self.parse(_squeue("--noconvert", environment=layout), mark)
        return with_followers(jobs if "ExcNodes" in self.fields else self._with_exclusions(jobs))

    def parse(self, text: str, mark: str) -> dict[str, SlurmJob]:
        *cells, rest = text.split(mark)
        width = len(self.fields)
        if not cells or len(cells) % width or rest != "\n" or cells[0] != "JOBID":
            raise ClusterError("The output of squeue is cut short.")
        rows = [tuple(cells[start : start + width]) for start in range(width, len(cells), width)]
        try:
            self._parsed = {
                row: self._parsed.get(row) or _job(dict(zip(self.fields, row, strict=True))) for row in rows
            }
        except (ValueError, UnreadableFile) as error:
            raise ClusterError(f"The output of squeue cannot be read: {error}.") from None
        # An array that is cancelled as a whole may be listed without its tasks.
        return {job.id: job for job in self._parsed.values() if "[" not in job.id}

    def throttles(self, jobs: Mapping[str, SlurmJob]) -> dict[str, int]:
        """By array, how many of its tasks may run at once, or 0. squeue does not say, so each is asked about once."""
        tasks = (job for job in jobs.values() if job.is_waiting and job.array)
        waiting = {(job.array, job.stamp.number): job for job in tasks if job.stamp}
        for array, job in waiting.items():
            if array not in self._throttles:
                with suppress(commands.SlurmRefusal):
                    found = _THROTTLE.match(commands.run("scontrol", "show", "job", job.id))
                    self._throttles[array] = int(found[1]) if found else 0
        self._throttles = {array: most for array, most in self._throttles.items() if array in waiting}
        newest_last = sorted(self._throttles.items(), key=lambda each: each[0][1])
        return {array: most for (array, _), most in newest_last}

    def _with_exclusions(self, jobs: dict[str, SlurmJob]) -> dict[str, SlurmJob]:
        """Add each job's excluded nodes. That takes a second `squeue`, which runs only when there is a new job."""
        waiting = {(job.raw_id, job.stamp.number) for job in jobs.values() if job.stamp and not job.has_ended}
        if not waiting <= self._excluded.keys():
            mark = f"|{secrets.token_hex(8)}|"
            cells = _squeue("--noheader", environment={"SQUEUE_FORMAT": f"%A{mark}%x{mark}"}).split(mark)
            found = dict(zip(map(str.strip, cells[::2]), cells[1::2], strict=False))
            self._excluded = {(raw_id, stamp): _said(found.get(raw_id, "")) for raw_id, stamp in waiting}
        for job in list(jobs.values()):
            if excluded := job.stamp and self._excluded.get((job.raw_id, job.stamp.number)):
                jobs[job.id] = replace(job, excluded_nodes=excluded)
        return jobs


def _squeue(*options: str, environment: Mapping[str, str]) -> str:
    # Without --array, waiting tasks are merged into one row even if they differ.
    everything = "--all", "--local", "--array", "--states=all"
    return commands.run("squeue", *everything, *options, environment={"SLURM_TIME_FORMAT": "%s", **environment})


def _job(cells: dict[str, str]) -> SlurmJob:
    row = {name: _said(cell) for name, cell in cells.items()}
    counted = re.search(r"\bnode=(\d+)", row["tres-alloc"])
    node_count = max(1, int(counted[1]) if counted else _number(row["NumNodes"]))
    tasks = max(1, _number(row["NumTasks"]))
    per, gpus, gpu_type = _gpus(row, node_count, tasks)
    memory = re.search(r"\bmem=([\d.]+)([KMGTP]?)", row["tres-alloc"])
    has_nodes = row["State"] not in WAITING and row["NodeList"]
    return SlurmJob(
        id=row["JobArrayID"] if "_" in row["JobArrayID"] else str(int(row["JobID"])),
        raw_id=str(int(row["JobID"])),
        state=row["State"],
        reason=row["Reason"],
        is_held=row["PriorityLong"] == "0",
        stamp=AdminComment.parse(row["admin_comment"]),
        user=row["UserName"],
        uid=row["UserID"],
        gid=row["GroupID"],
        account=row["Account"],
        qos=row["QOS"],
        partitions=row["Partition"],
        name=cells["Name"],
        comment=_MARK.sub("", row["Comment"]),
        mark="".join(_MARK.findall(row["Comment"])[-1:]),
        submitted_s=_number(row["SubmitTime"]),
        eligible_s=_number(row["EligibleTime"]),
        started_s=_number(row["StartTime"]),
        ended_s=_number(row["EndTime"]),
        restarts=_number(row["RestartCnt"]),
        exit_code=exit_code_of(row["exit_code"]),
        time_limit_s=seconds_of(row["TimeLimit"]) or None,
        least_time_s=seconds_of(row["MinTime"]) or None,
        node_count=node_count,
        tasks=tasks,
        tasks_per_node=_number(row["NTPerNode"]),
        cpus=_number(row["NumCPUs"]),
        cpus_per_gpu=_number(re.split("[:=]", row["cpus-per-tres"])[-1]),
        threads_per_core=_number(row["Threads"]),
        memory_mib=int(float(memory[1]) * _MIB[memory[2]]) if memory else 0,
        least_memory_mib=_number(row["MinMemory"]),
        memory_mib_per_gpu=_number(re.split("[:=]", row["mem-per-tres"])[-1]),
        gpus=gpus,
        gpus_asked_per=per,
        gpu_type=gpu_type,
        gres=_gres(row, node_count, tasks),
        is_exclusive=row["Exclusive"] == "NODE" if "Exclusive" in row else row["OverSubscribe"] == "NO",
        dependency=row["Dependency"],
        reservation=row["Reservation"],
        licences=row["Licenses"],
        constraint=row["Feature"],
        asked_nodes=row["ReqNodes"],
        excluded_nodes=row.get("ExcNodes"),
        nodes=tuple(expand_hostlist(row["NodeList"])) if has_nodes else (),
        can_requeue=row["Requeue"] == "1" and row["BatchFlag"] != "0",
        leader=str(_number(row["HetJobID"]) or ""),
        offset=_number(row["HetJobOffset"]) if _number(row["HetJobID"]) else 0,
    )


def _gpus(row: dict[str, str], node_count: int, tasks: int) -> tuple[str, int, str]:
    """How they were asked for, how many there are in all, and their type. Only accounting adds them to the TRES."""
    counted = _count(gres_from_tres(row["tres-alloc"]))[0]
    for per, factor in _times(row, node_count, tasks).items():
        count, gpu_type = _count(row[f"tres-per-{per}"])
        if count:
            return per, count * factor if row["State"] in WAITING else counted or count * factor, gpu_type
    return "job", counted, ""


def _gres(row: dict[str, str], node_count: int, tasks: int) -> tuple[str, int]:
    """The TRES name parts of GPUs only where accounting tracks them, so what the job asked for may say more."""
    asked = ((row[f"tres-per-{per}"], factor) for per, factor in _times(row, node_count, tasks).items())
    return next((each for each in ((row["tres-alloc"], 1), *asked) if names_parts(each[0])), ("", 1))


def _times(row: dict[str, str], node_count: int, tasks: int) -> dict[str, int]:
    return {"job": 1, "node": node_count, "task": tasks, "socket": node_count * max(1, _number(row["Sockets"]))}


def _count(gres: str) -> tuple[int, str]:
    try:
        whole = parse_gres(gres).whole
    except UnreadableFile:
        # A user has written this, and one job must not make the whole queue unreadable.
        return 0, ""
    return whole.total(), "+".join(sorted(filter(None, whole)))


def _said(cell: str) -> str:
    return "" if (cell := cell.strip()) in ("(null)", "N/A") else cell


def _number(cell: str) -> int:
    return int(found[0]) if (found := re.match(r"\d+", cell, re.ASCII)) else 0


def exit_code_of(cell: str) -> int | None:
    """As a shell would give it. Newer Slurm prints CODE:SIGNAL, and older the status from wait(2)."""
    if not (found := re.fullmatch(r"(\d{1,5})(?::(\d+))?", cell)):
        return None
    code, signal = (int(found[1]), int(found[2])) if found[2] else (int(found[1]) >> 8, int(found[1]) & 127)
    return 128 + signal if signal else code
