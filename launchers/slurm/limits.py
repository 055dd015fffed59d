"""Slurm's limits on associations and QOS, and its licences. A job that one of them holds back is not placed.

Those on minutes of use are left to Slurm, which then puts the start off.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from launchers.slurm import commands
from launchers.slurm.jobs import SlurmJob

_LIMIT = re.compile(r"\b(GrpJobs|GrpTRES|MaxJobs(?:P[AU])?|MaxTRESP[AUJ]|MaxWallPJ)=(\S+)")
_AMOUNT = re.compile(r"(?:([^=,]+)=)?(\d+)(?:\((\d+)\))?\}?")
_PER_MEMBER = re.compile(r"(\S+?)(?:\(\d+\))?=\{([^}]*)\}")


class Limit(NamedTuple):
    most: int
    used: int
    holder: str


LimitSet = dict[tuple[str, str], Limit]
"""By Slurm's name for the limit, and the resource. That is empty for a count of jobs, or for minutes."""


@dataclass(slots=True)
class Limits:
    of_associations: dict[tuple[str, str, str], LimitSet] = field(default_factory=dict)
    """By account, user and partition."""
    parents: dict[str, str] = field(default_factory=dict)
    of_qos: dict[tuple[str, str, str], LimitSet] = field(default_factory=dict)
    """By QOS and then an account or a user, or neither."""
    free_licences: dict[str, int] = field(default_factory=dict)

    @property
    def exist(self) -> bool:
        return bool(self.free_licences) or any(self.of_qos.values()) or any(self.of_associations.values())

    def why_held_back(self, job: SlurmJob, asked: Mapping[str, int], partition_qos: str) -> str:
        """`asked` has its trackable resources. Empty if nothing holds it back."""
        for (name, resource), limit in self._applying_to(job, partition_qos):
            minutes = (job.time_limit_s or 0) // 60
            amount = asked.get(resource, 0) if resource else minutes if name == "MaxWallPJ" else 1
            if amount and limit.used + amount > limit.most:
                what = f"{name} of {limit.most:,} {resource}".strip()
                return f"It would pass Slurm's {what} for {limit.holder}."
        either = [self._lacking_licence(choice) for choice in job.licences.split("|")]
        return f"Slurm has too few free licences of {either[0]}." if all(either) else ""

    def longest_s(self, job: SlurmJob, partition_qos: str) -> float:
        applying = self._applying_to(job, partition_qos)
        return min((60 * limit.most for (name, _), limit in applying if name == "MaxWallPJ"), default=inf)

    def _applying_to(self, job: SlurmJob, partition_qos: str) -> Iterator[tuple[tuple[str, str], Limit]]:
        """A limit of the partition's QOS overrides that of the job's QOS, and either overrides the associations'."""
        of_qos: LimitSet = {}
        for qos in (job.qos, partition_qos):
            for key in ((qos, "", ""), (qos, job.account, ""), (qos, "", job.user), (qos, "", job.uid)):
                of_qos |= self.of_qos.get(key, {})
        yield from of_qos.items()
        overridden = {(name.replace("MaxJobsPU", "MaxJobs"), resource) for name, resource in of_qos}
        own = self.of_associations.get((job.account, job.user, job.partitions))
        own = self.of_associations.get((job.account, job.user, ""), {}) if own is None else own
        yield from (each for each in own.items() if each[0] not in overridden)
        for account in self._lineage(job.account):
            above = self.of_associations.get((account, "", ""), {})
            yield from (each for each in above.items() if each[0][0].startswith("Grp") and each[0] not in overridden)

    def _lineage(self, account: str) -> Iterator[str]:
        while account:
            yield account
            account = self.parents.get(account, "")

    def _lacking_licence(self, wanted: str) -> str:
        counts = (re.split("[:*]", each) for each in re.split("[,;]", wanted) if each)
        return next((name for name, *count in counts if self._is_short_of(name, count)), "")

    def _is_short_of(self, licence: str, count: Sequence[str]) -> bool:
        wanted = int(count[0]) if count and count[0].isdecimal() else 1
        return self.free_licences.get(licence, wanted) < wanted


def read_limits(*, are_enforced: bool) -> Limits:
    text = commands.run("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos") if are_enforced else ""
    limits = parse_limits(text)
    limits.free_licences = {row["LicenseName"]: int(row["Free"]) for row in commands.show("licenses", "LicenseName")}
    return limits


def parse_limits(text: str) -> Limits:
    limits = Limits()
    for line in text.splitlines():
        row = {name: value.partition("(")[0] for name, value in re.findall(r"(\w+)=(\S*)", line)[::-1]}
        if line.startswith("ClusterName="):
            account, user = row["Account"], row["UserName"]
            holder = f"{user} in {account}" if user else f"the account {account}"
            limits.of_associations[account, user, row["Partition"]] = _limits_in(line, holder)
            if not user:
                limits.parents[account] = row["ParentAccount"]
        elif line.startswith("QOS="):
            qos, (own, accounts, users) = row["QOS"], [*re.split(r" (?:Account|User) Limits=", line), "", ""][:3]
            limits.of_qos[qos, "", ""] = _limits_in(own, f"the QOS {qos}")
            for account, terms in _PER_MEMBER.findall(accounts):
                limits.of_qos[qos, account, ""] = _limits_in(terms, f"each account in the QOS {qos}")
            for user, terms in _PER_MEMBER.findall(users):
                limits.of_qos[qos, "", user] = _limits_in(terms, f"each user of the QOS {qos}")
    return limits


def _limits_in(text: str, holder: str) -> LimitSet:
    amounts = ((name, _AMOUNT.fullmatch(each)) for name, values in _LIMIT.findall(text) for each in values.split(","))
    return {
        (name, found[1] or ""): Limit(int(found[2]), int(found[3] or 0), holder) for name, found in amounts if found
    }
