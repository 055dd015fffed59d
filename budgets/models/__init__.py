from budgets.models.budgets import Budget, Period, Phase, Pool
from budgets.models.organisation import Account, FormerPlace, Role, User
from budgets.models.records import AuditEntry, FrozenFigures, LedgerEntry

__all__ = [
    "Account",
    "AuditEntry",
    "Budget",
    "FormerPlace",
    "FrozenFigures",
    "LedgerEntry",
    "Period",
    "Phase",
    "Pool",
    "Role",
    "User",
]
