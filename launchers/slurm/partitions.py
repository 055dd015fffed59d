"""The partition and the time limit for a job that was submitted to Tranche, which has neither."""

import math
from collections.abc import Collection
from typing import NamedTuple

from formats.slurm.sacct_record import seconds_of
from launchers.slurm import commands
from launchers.slurm.nodes import read_nodes


class Partition(NamedTuple):
    name: str
    time_limit: str
    """As `--time` takes it. Empty if the partition has no default, since Slurm then gives the most that it allows."""


def partitions_for(nodes: Collection[str], account: str) -> list[Partition]:
    """Those that are up and have all of these nodes. First come those open to the account, and the longest limits."""
    listed = read_nodes()
    lines = commands.run("scontrol", "--all", "--oneliner", "show", "partitions").splitlines()
    rows = [dict(word.partition("=")[::2] for word in line.split()) for line in lines]
    usable = [
        row
        for row in rows
        if row.get("State") == "UP"
        and all(node in listed and row["PartitionName"] in listed[node].partitions for node in nodes)
    ]
    usable.sort(key=lambda row: (_is_closed_to(account, row), -_longest_s(row), row["Default"] != "YES"))
    return [Partition(row["PartitionName"], "" if row["DefaultTime"] == "NONE" else row["MaxTime"]) for row in usable]


def _is_closed_to(account: str, row: dict[str, str]) -> bool:
    allowed, denied = row.get("AllowAccounts", "ALL").split(","), row.get("DenyAccounts", "").split(",")
    return account in denied or {"ALL", account}.isdisjoint(allowed)


def _longest_s(row: dict[str, str]) -> float:
    return math.inf if row["MaxTime"] == "UNLIMITED" else seconds_of(row["MaxTime"]) or 0
