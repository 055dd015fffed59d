"""Slurm's partitions."""

import math
from dataclasses import dataclass

from formats.slurm.sacct_record import seconds_of
from launchers.slurm import commands


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    is_up: bool = True
    is_default: bool = False
    longest_s: float = math.inf
    allowed_accounts: tuple[str, ...] = ("ALL",)
    denied_accounts: tuple[str, ...] = ()
    qos: str = ""

    def is_closed_to(self, account: str) -> bool:
        """Newer Slurm admits the accounts below an allowed one too, so this is only a hint."""
        return account in self.denied_accounts or {"ALL", account}.isdisjoint(self.allowed_accounts)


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
        )
        for row in commands.show("partitions", "PartitionName")
    }
