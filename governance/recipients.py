"""Who is notified about an account."""

from collections import defaultdict

from budgets.models import Account, Role, User
from budgets.tree import Tree


class Recipients:
    """The active managers and members of each account, read in one query. Inherited roles are not included."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._managers: dict[int, set[int]] = defaultdict(set)
        self._members: dict[int, set[int]] = defaultdict(set)
        roles = Role.objects.filter(user__is_active=True)
        for account_id, user_id, kind in roles.values_list("account", "user", "kind"):
            (self._managers if kind == Role.Kind.MANAGER else self._members)[account_id].add(user_id)

    def managers_on(self, account: Account) -> set[int]:
        return self._managers[account.id]

    def managers(self, account: Account) -> set[int]:
        """Its own, or else the nearest above it, or else the administrators."""
        nearest = next(filter(None, map(self.managers_on, self.tree.lineage(account))), None)
        return nearest or set(User.objects.filter(is_superuser=True).values_list("pk", flat=True))

    def members(self, account: Account) -> set[int]:
        """Everyone with a role on it or below it."""
        return {pk for each in self.tree.subtree(account) for pk in self._managers[each.id] | self._members[each.id]}

    def concerned(self, project: Account) -> set[int]:
        """Its own people, and those who decide its budget."""
        return self.members(project) | self.managers(self.tree.parent(project) or project)
