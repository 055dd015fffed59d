"""The engine's record of an account: what is left of its budget, its policy and its cap.

The cycle and the checks of a submission both read them here, so a preview never disagrees with the scheduler.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

from django.db.models import F

from budgets import clock
from budgets.models import Account, Budget
from budgets.periods import period_at
from budgets.provisional import Provisional
from budgets.tree import Tree
from scheduling import engine
from scheduling.accounting import charges
from scheduling.models import Cluster


class AccountRecords:
    def __init__(self, cluster: Cluster, tree: Tree, now: datetime, only: Collection[int] | None = None) -> None:
        """With `only`, just the accounts with those ids can be asked for."""
        self._tree, self._period = tree, period_at(now)
        budgets = Budget.objects.filter(cluster=cluster, period=self._period)
        budgets = budgets if only is None else budgets.filter(account__in=only)
        rows = budgets.values_list("account", F("own_gpu_seconds") - F("charged_gpu_seconds"), "cap_gpus")
        self._budgets = {pk: (balance, cap_gpus) for pk, balance, cap_gpus in rows}
        self._accruing = charges.accruing(self._period.starts_at, now, cluster, only)
        self._provisional = Provisional.of(cluster, self._period)

    def of(self, account: Account, phases: Iterable[engine.Phase] = ()) -> engine.Account:
        period, provisional, phases = self._period, self._provisional, list(phases)
        balance, cap_gpus = self._budgets.get(account.pk, (0, None))
        if provisional:
            cap_gpus = provisional.caps.get(account.pk) if cap_gpus is None else cap_gpus
            if held := provisional.gpu_seconds.get(account.pk, 0):
                balance += held
                edges = clock.epoch_s(period.starts_at), clock.epoch_s(period.ends_at)
                phases.append(engine.Phase(*edges, held / period.length_s))
        return engine.Account(
            id=account.pk,
            parent=account.parent_id,
            name=str(account),
            phases=tuple(phases),
            remaining_gpu_seconds=balance - self._accruing[account.pk] if account.is_project else None,
            policy=engine.SpentPolicy(self._tree.spent_policy(account)),
            cap_gpus=cap_gpus,
        )
