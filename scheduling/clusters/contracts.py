"""The time-slice terms of a cluster, as they apply to each account."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

from budgets.errors import Refusal
from budgets.models import Account
from budgets.tree import Tree
from budgets.units import DAY_S, HOUR_S, MINUTE_S, format_duration, format_gpu_hours
from scheduling.models import Cluster, Contract, Override

MAX_PROTECTION_S = 30 * DAY_S


@dataclass(frozen=True)
class Term:
    field: str
    label: str
    least: int
    most: int

    def format(self, value: int) -> str:
        if self.field == "idle_limit_s" and not value:
            return "never"
        if self.field.endswith("_percent"):
            return f"{value:,} %"
        if self.field.endswith("_gpu_seconds"):
            return format_gpu_hours(value)
        return format_duration(value, parts=4) if self.field.endswith("_s") else f"{value:,}"

    def check(self, value: int) -> None:
        if not self.least <= value <= self.most:
            limits = f"{self.format(self.least) if self.least else 0} and {self.format(self.most)}"
            raise Refusal(f"{self.label} must lie between {limits}.", field=self.field)


TERMS = {
    term.field: term
    for term in (
        Term("longest_protection_s", "Longest protection", MINUTE_S, MAX_PROTECTION_S),
        Term("default_protection_s", "Protection by default", MINUTE_S, MAX_PROTECTION_S),
        Term("longest_limit_s", "Longest run without preemption", MINUTE_S, MAX_PROTECTION_S),
        Term("default_limit_s", "Time limit by default", MINUTE_S, MAX_PROTECTION_S),
        Term("long_entitlement_percent", "Long runs: percent of a project’s entitlement", 1, 10_000),
        Term("long_cluster_percent", "Long runs: percent of the cluster", 1, 100),
        Term("notice_s", "Notice", 1, HOUR_S),
        Term("free_notice_s", "Notice for the free class", 1, HOUR_S),
        Term("debug_gpus", "GPUs for a debug job", 0, 1024),
        Term("debug_limit_s", "Length of a debug job", 10, 4 * HOUR_S),
        Term("debug_daily_gpu_seconds", "Debugging per person and day", 0, 1000 * HOUR_S),
        Term("session_gpus", "GPUs for a session", 0, 1024),
        Term("session_limit_s", "Length of a session", MINUTE_S, DAY_S),
        Term("sessions_per_person", "Sessions per person", 0, 100),
        Term("idle_warning_s", "Idle GPUs: warning after", 1, DAY_S),
        Term("idle_limit_s", "Idle GPUs: action after", 0, 7 * DAY_S),
    )
}


def overrides_of(cluster: Cluster) -> dict[int, dict[str, int]]:
    """By account and term."""
    overrides: dict[int, dict[str, int]] = {}
    for account_id, term, value in Override.objects.filter(cluster=cluster.pk).values_list("account", "term", "value"):
        overrides.setdefault(account_id, {})[term] = value
    return overrides


class Contracts:
    """A cluster's contract with its overrides. For each term the nearest override, at or above a project, counts."""

    def __init__(
        self, cluster: Cluster, tree: Tree | None = None, overrides: dict[int, dict[str, int]] | None = None
    ) -> None:
        self.base = cluster.contract
        self.overrides = overrides_of(cluster) if overrides is None else overrides
        self._of: dict[int, Contract] = {}
        if tree:
            self._tree = tree

    def of(self, account_id: int) -> Contract:
        if not self.overrides:
            return self.base
        if account_id not in self._of:
            self._of[account_id] = contract = copy(self.base)
            for account in reversed(list(self._tree.lineage(self._tree.get(account_id)))):
                for term, value in self.overrides.get(account.id, {}).items():
                    setattr(contract, term, value)
            contract.default_protection_s = min(contract.default_protection_s, contract.longest_protection_s)
        return self._of[account_id]

    @property
    def longest_protection_s(self) -> int:
        """The longest protection that any account may ask for."""
        longer = (terms.get("longest_protection_s", 0) for terms in self.overrides.values())
        return max([self.base.longest_protection_s, *longer])

    def has_terms_of(self, other: "Contracts") -> bool:
        """Whether every account has the same terms in both."""
        if self.overrides != other.overrides or (self.overrides and self._tree is not other._tree):
            return False
        return all(getattr(self.base, term) == getattr(other.base, term) for term in TERMS)

    @cached_property
    def _tree(self) -> Tree:
        return Tree.load()


def set_term(cluster: Cluster, account: Account | None, term: str, value: int | None) -> None:
    """For the cluster, or as an account's override, which None lifts. The caller holds the cluster's lock.

    Attempts that have begun keep the protection and the notice that they were given.
    """
    if account is None:
        setattr(cluster.contract, term, value)
        cluster.contract.save(update_fields=[term])
    elif value is None:
        cluster.overrides.filter(account=account, term=term).delete()
    else:
        cluster.overrides.update_or_create(account=account, term=term, defaults={"value": value})
