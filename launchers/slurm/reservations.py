"""Slurm's reservations, which keep other jobs off their nodes."""

from dataclasses import dataclass

from formats.slurm.hostlist import expand_hostlist
from launchers.slurm import commands


@dataclass(frozen=True, slots=True)
class Reservation:
    name: str
    starts_s: int
    ends_s: int
    nodes: frozenset[str]
    is_of_whole_nodes: bool = True

    def is_in_the_way(self, from_s: float, until_s: float) -> bool:
        return self.is_of_whole_nodes and self.starts_s < until_s and from_s < self.ends_s


def read_reservations(cpus: dict[str, int]) -> dict[str, Reservation]:
    """`cpus` has those of each node. Other jobs can use the rest of a node of which only some cores are reserved."""
    found = {}
    for row in commands.show("reservations", "ReservationName"):
        name, nodes = row["ReservationName"], frozenset(expand_hostlist(row["Nodes"].replace("(null)", "")))
        reserved = dict(each.partition("=")[::2] for each in row.get("TRES", "").split(",")).get("cpu", "")
        is_whole = not reserved.isdigit() or int(reserved) >= sum(cpus.get(node, 0) for node in nodes)
        found[name] = Reservation(name, int(row["StartTime"]), int(row["EndTime"]), nodes, is_whole)
    return found
