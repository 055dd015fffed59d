"""Slurm's partitions."""

import grp
import math
import os
import pwd
from collections.abc import Iterable
from dataclasses import dataclass

from formats.slurm.sacct_record import seconds_of
from launchers.slurm import commands
from launchers.slurm.jobs import SlurmJob


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    is_up: bool = True
    is_default: bool = False
    longest_s: float = math.inf
    allowed_accounts: tuple[str, ...] = ("ALL",)
    denied_accounts: tuple[str, ...] = ()
    qos: str = ""
    allowed_groups: tuple[str, ...] = ("ALL",)
    allowed_qos: tuple[str, ...] = ("ALL",)
    denied_qos: tuple[str, ...] = ()

    def admits(self, user: str, qos: str = "") -> bool:
        """Slurm may accept a job that it does not admit, and then never starts it."""
        if qos and (qos in self.denied_qos or {"ALL", qos}.isdisjoint(self.allowed_qos)):
            return False
        return "ALL" in self.allowed_groups or _is_in_any(user, self.allowed_groups)

    def is_closed_to(self, account: str) -> bool:
        """Newer Slurm admits the accounts below an allowed one too, so this is only a hint."""
        return account in self.denied_accounts or {"ALL", account}.isdisjoint(self.allowed_accounts)


def open_to(job: SlurmJob, partitions: Iterable[Partition]) -> list[Partition]:
    """Those of them that the job has asked for and that would start it now, in the order in which it names them."""
    by_name, least_s = {each.name: each for each in partitions}, job.shortest_limit_s or 0
    asked = (by_name[name] for name in job.partitions.split(",") if name in by_name)
    usable = [each for each in asked if each.is_up and least_s <= each.longest_s and each.admits(job.user, job.qos)]
    return [each for each in usable if not each.is_closed_to(job.account)] or usable


def read_partitions() -> dict[str, Partition]:
    return {
        row["PartitionName"]: Partition(
            name=row["PartitionName"],
            is_up=row.get("State") in ("UP", "DRAIN"),
            is_default=row.get("Default") == "YES",
            longest_s=seconds_of(row["MaxTime"]) or math.inf,
            allowed_accounts=tuple(row.get("AllowAccounts", "ALL").split(",")),
            denied_accounts=tuple(row.get("DenyAccounts", "").split(",")),
            qos=row.get("QoS", "").replace("N/A", ""),
            allowed_groups=tuple(row.get("AllowGroups", "ALL").split(",")),
            allowed_qos=tuple(row.get("AllowQos", "ALL").split(",")),
            denied_qos=tuple(row.get("DenyQos", "").split(",")),
        )
        for row in commands.show("partitions", "PartitionName")
    }


def _is_in_any(user: str, groups: Iterable[str]) -> bool:
    """Where this host does not know the user or a group, Slurm is left to decide."""
    try:
        own = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
        return any(grp.getgrnam(name).gr_gid in own for name in groups)
    except KeyError:
        return True
