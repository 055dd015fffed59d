"""The whole account tree in memory, read with one query."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import connection

from budgets import database
from budgets.errors import Refusal
from budgets.models import Account, FormerPlace

_FIELDS = [field.attname for field in Account._meta.concrete_fields]


class Tree:
    _last: "tuple[list[Any], Tree] | None" = None

    def __init__(self, accounts: Iterable[Account]) -> None:
        self.accounts = {account.id: account for account in accounts}
        self._children: dict[int | None, list[Account]] = defaultdict(list)
        for account in sorted(self.accounts.values(), key=lambda account: account.name.casefold()):
            self._children[account.parent_id].append(account)

    @classmethod
    def load(cls) -> "Tree":
        """Its accounts are shared with other threads, and must not be changed.

        Reading the rows is quick and building them is not, so the last tree serves while its rows stay the same.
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
        start, end = self._extents[account.id]
        return iter(self.in_order[start:end])

    def lineage(self, account: Account) -> Iterator[Account]:
        """The account and all above it, ending at the root."""
        account_id: int | None = account.id
        while account_id is not None:
            yield (account := self.accounts[account_id])
            account_id = account.parent_id

    def depth(self, account: Account) -> int:
        return sum(1 for _ in self.lineage(account)) - 1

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


def _rows() -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(_FIELDS)} FROM budgets_account ORDER BY id")
        return list(cursor.fetchall())


def _built(rows: list[Any]) -> list[Account]:
    return [Account.from_db("default", _FIELDS, row) for row in rows]


def path_below(parent: Account, name: str) -> str:
    return f"{parent.path}/{name}" if parent.path else name
