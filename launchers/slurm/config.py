"""Slurm's own settings, as `scontrol show config` gives them."""

import re
from dataclasses import dataclass, field

from launchers.slurm import commands

_DEFAULT_BACKFILL_S = 30


@dataclass(frozen=True, slots=True)
class SlurmConfig:
    values: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls) -> "SlurmConfig":
        return cls(dict(re.findall(r"(?m)^([\w\[\]]+) *= (.*)$", commands.run("scontrol", "show", "config"))))

    def has(self, name: str, word: str) -> bool:
        return word.lower() in self.values.get(name, "").lower()

    @property
    def shares_memory(self) -> bool:
        """Whether memory is a resource, of which a job gets what it asks for, and all if that is 0."""
        return self.has("SelectTypeParameters", "memory")

    @property
    def default_mib_per_cpu(self) -> int:
        return int(value) if (value := self.values.get("DefMemPerCPU", "")).isdigit() else 0

    @property
    def backfill_every_s(self) -> int:
        found = re.search(r"bf_interval=(\d+)", self.values.get("SchedulerParameters", ""))
        return int(found[1]) if found else _DEFAULT_BACKFILL_S

    @property
    def has_accounting(self) -> bool:
        return self.has("AccountingStorageType", "slurmdbd")

    @property
    def slurm_uid(self) -> int:
        return int(found[1]) if (found := re.search(r"\((\d+)\)", self.values.get("SlurmUser", ""))) else 0
