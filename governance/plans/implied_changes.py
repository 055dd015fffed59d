"""Lines that a draft needs beside those that were asked for. They can be seen and dropped like any other."""

from collections.abc import Iterator, Mapping, Sequence

from budgets.access import Access
from budgets.models import Budget, Period
from governance.models import Change
from governance.plans.change_kinds import KINDS
from governance.plans.in_force import Present

Kind = Change.Kind
Lines = Mapping[tuple[object, ...], Change]


def implied_by(changes: Sequence[Change], lines: Lines, present: Present, access: Access) -> Iterator[Change]:
    """For changes that are about to go into a draft that has these lines."""
    named = {*lines, *(change.key for change in changes)}
    begun = {each.cluster_id for each in lines.values() if each.kind == Kind.HOURS and each.editor_id == access.user.pk}
    for cluster_id in {each.cluster_id for each in changes if each.kind == Kind.HOURS} - begun:
        if provisional := present.divider(cluster_id).provisional:
            for change in terms_to_keep(present, cluster_id, provisional.source):
                if change.key not in named and access.governs(present.account(change)):
                    yield change
    for change in changes:
        if change.term == "longest_protection_s" and change.account_id is None and change.after:
            default = Change(kind=Kind.CONTRACT, cluster_id=change.cluster_id, term="default_protection_s")
            default.after, in_force = change.after, KINDS[Kind.CONTRACT].current(default, present)
            is_set = default.key in lines or any(each.key == default.key and each.after != in_force for each in changes)
            if in_force > change.after and not is_set:
                yield default


def terms_to_keep(present: Present, cluster_id: int, earlier: Period) -> Iterator[Change]:
    """The caps and funding codes of an earlier quarter, where this one has none."""
    budgets = Budget.objects.filter(cluster=cluster_id, period=earlier, account__is_archived=False)
    rows = budgets.exclude(cap_gpus=None, funding_code="").values_list("account", "cap_gpus", "funding_code")
    for account_id, cap, code in rows:
        for kind, value, unset in ((Kind.CAP, cap, None), (Kind.FUNDING_CODE, code, "")):
            change = Change(kind=kind, cluster_id=cluster_id, account_id=account_id, after=value)
            if value != unset and KINDS[kind].current(change, present) == unset:
                yield change
