"""What a project's budget does to a job that has not been submitted, by the rules that the cycle goes by."""

from scheduling.engine import Account
from scheduling.engine.explain.blockers import is_barred
from scheduling.engine.fairshare.accounts import AccountUsage, UsageTree
from scheduling.engine.policy import HOUR


def effect_of_budget(project: Account, *, is_free: bool) -> str:
    """Empty if it has none."""
    account = _usage_of(project)
    if is_barred(account, is_free):
        return "none of its jobs start" if account.stopped else "only its free jobs start"
    if is_free or not account.spent:
        return ""
    if account.yields:
        return "its jobs rank behind those of every project that has some left"
    return "its jobs go on, and overdraw it"


def is_barred_by_budget(project: Account, *, is_free: bool) -> bool:
    return is_barred(_usage_of(project), is_free)


def _usage_of(project: Account) -> AccountUsage:
    tree = UsageTree([project], 0, HOUR, 0)
    tree.refresh()
    return tree.by_id[project.id]
