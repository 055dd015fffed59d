"""The whole account tree in memory, read with one query."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from django.db import connection

from budgets import database
from budgets.errors import Refusal
from budgets.models import Account, FormerPlace, FrozenPeriod, Period

_Value = TypeVar("_Value")
_FIELDS = [field.attname for field in Account._meta.concrete_fields]
_FROZEN_FIELDS = ("id", "parent_id", "name", "is_project", "is_archived")


class Tree:
    _last: "tuple[list[Any], Tree] | None" = None

    def __init__(self, accounts: Iterable[Account], unlisted: Iterable[Account] = ()) -> None:
        """Unlisted accounts can be looked up by id, but `children` and `in_order` leave them out."""
        self.accounts = {account.id: account for account in accounts}
        self._children: dict[int | None, list[Account]] = defaultdict(list)
        for account in sorted(self.accounts.values(), key=lambda account: account.name.casefold()):
            self._children[account.parent_id].append(account)
        self.accounts |= {account.id: account for account in unlisted}
        self._period_id: int | None = None

    @classmethod
    def load(cls) -> "Tree":
        """Its accounts are shared with other threads, and must not be changed.

        Building the accounts is slow, so the previous tree is reused if the rows have not changed.
        """
        rows, last = _rows(), cls._last
        if last is None or last[0] != rows:
            cls._last = last = rows, cls(_built(rows))
        return last[1]

    @classmethod
    def locked(cls) -> "Tree":
        """The tree, which nobody else changes until this transaction ends. Take it before any cluster's lock."""
        database.lock("budgets_account", "parent_id IS NULL")
        return cls(_built(_rows()))

    def during(self, period: Period) -> "Tree":
        """The tree as it stood at a period's end, or for a closed period the one that its close froze.

        An account that was added after the close is unlisted, unless it has an adjustment in the period.
        """
        if self._period_id:
            return self if self._period_id == period.pk else self.load().during(period)
        if not period.closed_at:
            return self.as_of(period.ends_at)
        frozen = FrozenPeriod.objects.values_list("accounts", flat=True).get(period=period)
        listed = {row[0]: Account(**dict(zip(_FROZEN_FIELDS, row, strict=True))) for row in frozen}
        later = {each.id: copy(each) for each in self.accounts.values() if each.id not in listed}
        if later:
            for account_id in period.budgets.exclude(adjustment_gpu_seconds=0).values_list("account", flat=True):
                lineage = self.lineage(self.get(account_id))
                listed |= {each.id: later.pop(each.id) for each in lineage if each.id in later}
        tree = Tree(listed.values(), later.values())
        tree.renew_paths(tree.root)
        tree._period_id = period.pk
        return tree

    def frozen(self) -> list[list[Any]]:
        """As `FrozenPeriod` stores it."""
        return [[getattr(account, field) for field in _FROZEN_FIELDS] for account in self.in_order]

    def as_of(self, when: datetime) -> "Tree":
        """The tree as it stood just before a moment. Accounts that were added later stand where they began."""
        changes = FormerPlace.objects.filter(until__gte=when).order_by("-pk")
        places = {pk: (parent_id, name) for pk, parent_id, name in changes.values_list("account", "parent", "name")}
        if not places:
            return self
        accounts = _built(_rows())
        for account in accounts:
            account.parent_id, account.name = places.get(account.id, (account.parent_id, account.name))
        tree = Tree(accounts)
        tree.renew_paths(tree.root)
        return tree

    @property
    def root(self) -> Account:
        return self._children[None][0]

    @cached_property
    def in_order(self) -> list[Account]:
        """Every account, each before its children."""
        ahead, found = self._children[None][:], []
        while ahead:
            found.append(account := ahead.pop())
            ahead += self.children(account)[::-1]
        return found

    def get(self, account_id: int) -> Account:
        if account_id not in self.accounts:
            raise Refusal(f"There is no account number {account_id}.")
        return self.accounts[account_id]

    def parent(self, account: Account) -> Account | None:
        parent_id = self.accounts[account.id].parent_id
        return None if parent_id is None else self.accounts[parent_id]

    def children(self, account: Account) -> list[Account]:
        return self._children.get(account.id, [])

    def subtree(self, account: Account) -> Iterator[Account]:
        """The account and all below it, each before its children."""
        if account.id not in self._extents:
            return iter([self.accounts[account.id]])
        start, end = self._extents[account.id]
        return iter(self.in_order[start:end])

    def lineage(self, account: Account) -> Iterator[Account]:
        """The account and all above it, ending at the root."""
        account_id: int | None = account.id
        while account_id is not None:
            yield (account := self.accounts[account_id])
            account_id = account.parent_id

    def ancestors(self, account: Account) -> list[Account]:
        """All above the account, from its parent to the root."""
        return list(self.lineage(account))[1:]

    def programmes_above(self, account: Account) -> list[Account]:
        """Its ancestors without the root, the nearest first."""
        return self.ancestors(account)[:-1]

    def inherited(self, account: Account, values: Mapping[int, _Value], default: _Value) -> _Value:
        """The value of the account, or else of its nearest ancestor that has one."""
        return next((values[each.id] for each in self.lineage(account) if each.id in values), default)

    def depth(self, account: Account) -> int:
        return len(self.ancestors(account))

    def projects(self, below: Account) -> list[Account]:
        return [account for account in self.subtree(below) if account.is_project]

    def spent_policy(self, account: Account) -> str:
        return next((each.spent_policy for each in self.lineage(account) if each.spent_policy), Account.Policy.YIELD)

    def totals(self, own: Mapping[int, int]) -> dict[int, int]:
        """For every account, its own figure plus all of those below it."""
        totals = dict.fromkeys(self.accounts, 0)
        totals.update(own)
        for account_id, parent_id in self._edges_upwards if own else ():
            totals[parent_id] += totals[account_id]
        return totals

    def renew_paths(self, top: Account) -> None:
        for account in self.subtree(top):
            if account.parent_id is not None:
                account.path = path_below(self.accounts[account.parent_id], account.name)

    @cached_property
    def _extents(self) -> dict[int, tuple[int, int]]:
        """Where each account's subtree lies in the order."""
        sizes = self.totals(dict.fromkeys(self.accounts, 1))
        return {each.id: (index, index + sizes[each.id]) for index, each in enumerate(self.in_order)}

    @cached_property
    def _edges_upwards(self) -> list[tuple[int, int]]:
        return [(each.id, each.parent_id) for each in reversed(self.in_order) if each.parent_id is not None]


class ClosedTrees:
    """For lists whose rows lie in several periods. Each closed period's tree is read once."""

    def __init__(self) -> None:
        self._trees: dict[int, Tree] = {}

    def account(self, account: Account, period: Period) -> Account:
        """With the name and the place that it has in the period, if that is closed."""
        if not period.closed_at:
            return account
        if period.pk not in self._trees:
            self._trees[period.pk] = Tree.load().during(period)
        return self._trees[period.pk].get(account.pk)


def _rows() -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(_FIELDS)} FROM budgets_account ORDER BY id")
        return list(cursor.fetchall())


def _built(rows: list[Any]) -> list[Account]:
    return [Account.from_db("default", _FIELDS, row) for row in rows]


def path_below(parent: Account, name: str) -> str:
    return f"{parent.path}/{name}" if parent.path else name
