"""Which budgets need somebody's attention. Every page that counts or lists them takes them from here."""

from collections.abc import Iterable
from functools import cached_property

from scheduling.outlook.figures import BudgetOutlook, Outlook, Status


class Watchlist:
    """Of the projects in some accounts. A project is in a list once for each cluster on which it belongs there."""

    def __init__(self, outlooks: Iterable[Outlook]) -> None:
        outlooks = list(outlooks)
        self._budgets = [
            part for each in outlooks for part in each.parts if part.account.is_project and not part.account.is_archived
        ]
        self.has_budgets = any(part.budget_gpu_seconds for part in self._budgets)
        self._together = Outlook(outlooks[0].account, self._budgets)

    @property
    def too_early(self) -> bool:
        return self._together.too_early

    @property
    def running_out(self) -> list[BudgetOutlook]:
        return self._together.running_out

    @cached_property
    def leaving_hours(self) -> list[BudgetOutlook]:
        """Those that are behind their pace and will stay so, from the most hours that could move to the fewest."""
        behind = [part for part in self._budgets if part.status is Status.BEHIND and part.surplus_gpu_seconds]
        return sorted(behind, key=lambda part: (-part.spare_gpu_seconds, -part.surplus_gpu_seconds))

    @property
    def projects_running_out(self) -> int:
        return _projects_in(self.running_out)

    @property
    def projects_spent(self) -> int:
        return _projects_in(part for part in self.running_out if part.status is Status.SPENT)

    @property
    def projects_leaving_hours(self) -> int:
        return _projects_in(self.leaving_hours)

    @property
    def projects_without_budget(self) -> int:
        """Those that have used a cluster on which they have none."""
        return _projects_in(part for part in self._budgets if part.unbudgeted_gpu_seconds > 0)

    @property
    def surplus_gpu_seconds(self) -> int:
        return sum(part.surplus_gpu_seconds for part in self.leaving_hours)

    @property
    def spare_gpu_seconds(self) -> int:
        return sum(part.spare_gpu_seconds for part in self.leaving_hours)


def _projects_in(budgets: Iterable[BudgetOutlook]) -> int:
    return len({each.account.id for each in budgets})
