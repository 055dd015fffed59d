"""Who may do what. Everyone who is signed in may look; these checks guard changes and private details."""

from collections.abc import Collection
from functools import cached_property

from budgets.errors import Forbidden
from budgets.models import Account, Role, User
from budgets.tree import Tree


class Access:
    """One person's roles, read once."""

    def __init__(self, user: User, tree: Tree | None = None) -> None:
        self.user = user
        if tree:
            self.tree = tree

    @classmethod
    def unlimited(cls, tree: Tree) -> "Access":
        """To work out what would happen if somebody who may do everything acted."""
        return cls(User(is_superuser=True), tree)

    @cached_property
    def tree(self) -> Tree:
        return Tree.load()

    @cached_property
    def roles(self) -> dict[int, str]:
        return dict(Role.objects.filter(user=self.user.pk).values_list("account_id", "kind")) if self.user.pk else {}

    @property
    def is_administrator(self) -> bool:
        return self.user.is_superuser

    @property
    def is_operator(self) -> bool:
        return self.user.is_operator or self.is_administrator

    @cached_property
    def is_leader(self) -> bool:
        return self.is_administrator or self.roles.get(self.tree.root.pk) == Role.Kind.MANAGER

    @property
    def divides_hours(self) -> bool:
        """Whether they manage the lab or a programme, and so decide for the accounts below it."""
        managed = (self.tree.accounts[pk] for pk, kind in self.roles.items() if kind == Role.Kind.MANAGER)
        return self.is_administrator or any(not account.is_project for account in managed)

    def manages(self, account: Account) -> bool:
        roles_above = (self.roles.get(each.pk) for each in self.tree.lineage(account))
        return self.is_leader or Role.Kind.MANAGER in roles_above

    def governs(self, account: Account) -> bool:
        """Whether they decide what the account gets. That falls to the managers above it, not to its own."""
        return self.manages(self.tree.accounts[account.parent_id] if account.parent_id else account)

    def belongs_to(self, account: Account) -> bool:
        return self.is_administrator or any(each.pk in self.roles for each in self.tree.lineage(account))

    @property
    def projects(self) -> list[Account]:
        """Those in which they can run jobs."""
        tops = [self.tree.root] if self.is_administrator else self.highest(self.roles)
        return [project for top in tops for project in self.tree.projects(top) if not project.is_archived]

    @property
    def managed(self) -> list[Account]:
        """The highest accounts that they manage."""
        if self.is_administrator:
            return [self.tree.root]
        return self.highest([pk for pk, kind in self.roles.items() if kind == Role.Kind.MANAGER])

    def highest(self, account_ids: Collection[int]) -> list[Account]:
        """Those of these accounts that lie below none of the others."""
        found = sorted((self.tree.accounts[pk] for pk in account_ids), key=lambda account: account.path.casefold())
        return [each for each in found if sum(above.pk in account_ids for above in self.tree.lineage(each)) == 1]

    def require_administrator(self) -> None:
        if not self.is_administrator:
            raise Forbidden("Only an administrator can do this.")

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Forbidden("Only an operator can do this.")

    def require_leader(self) -> None:
        self.require_manager(self.tree.root)

    def require_manager(self, account: Account) -> None:
        if not self.manages(account):
            raise Forbidden(f"Only a manager of {account} can do this.")

    def require_governor(self, account: Account) -> None:
        if not self.governs(account):
            raise Forbidden(f"Only a manager of {account.parent or account} can decide this for {account}.")

    def require_member(self, account: Account) -> None:
        if not self.belongs_to(account):
            raise Forbidden(f"You are not a member of {account}. One of its managers can add you.")
