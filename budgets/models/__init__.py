from budgets.models.budgets import Budget, Period, Phase, Pool
from budgets.models.organisation import Account, FormerPlace, Role, User
from budgets.models.records import AuditEntry, LedgerEntry

__all__ = ["Account", "AuditEntry", "Budget", "FormerPlace", "LedgerEntry", "Period", "Phase", "Pool", "Role", "User"]
