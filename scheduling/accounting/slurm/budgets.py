"""Published budgets as a file for `sacctmgr load`, for a site that keeps Slurm's own scheduling."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from django.db.models import Q
from django.utils.text import slugify

from budgets.errors import Refusal
from budgets.models import Account, Period
from budgets.provisional import Provisional
from budgets.tree import Tree
from budgets.units import HOUR_S
from formats.slurm.associations import ROOT
from scheduling.models import Cluster

SAFE_NAME = re.compile(r"[a-z0-9_][a-z0-9_.+@-]*")
NO_LIMIT = -1
"""It clears a cap that an earlier file may have set."""
MOST_SHARES = 2**31 - 2
"""To Slurm, one more means "those of the parent"."""


def sacctmgr_input(cluster: Cluster, period: Period, slurm_cluster: str = "") -> tuple[str, list[str]]:
    """The file, and warnings. An account has a share for each of its GPU-hours, and all of them as its limit."""
    if not SAFE_NAME.fullmatch(slurm_cluster := (slurm_cluster or cluster.name).lower()):
        raise Refusal(f"“{slurm_cluster}” cannot be the name of a Slurm cluster.")
    tree = Tree.load().during(period)
    budgets = {budget.account_id: budget for budget in cluster.budgets.filter(period=period)}
    own = Counter({pk: budget.own_gpu_seconds for pk, budget in budgets.items()})
    caps = {pk: budget.cap_gpus for pk, budget in budgets.items() if budget.cap_gpus is not None}
    if provisional := None if period.closed_at else Provisional.of(cluster, period):
        own.update(provisional.gpu_seconds)
    once_capped = cluster.budgets.filter(Q(cap_gpus__isnull=False) | Q(former_terms__cap_gpus__isnull=False))
    caps_gpus: dict[int, int | None] = dict.fromkeys(once_capped.values_list("account", flat=True), NO_LIMIT)
    caps_gpus |= (provisional.caps if provisional else {}) | caps
    totals = tree.totals(own)
    if not any(totals.values()):
        raise Refusal(f"No budgets have been published for {cluster} in {period}, so every limit would be zero.")
    names, warnings = _slurm_names(cluster, tree)
    if provisional:
        warnings.append(
            f"{period} has no plan for {cluster}, so these are provisional, at the rates of {provisional.source}."
        )

    def lines_below(parent: Account) -> Iterator[str]:
        for account in tree.children(parent):
            if account.pk in names:
                gpu_seconds, cap_gpus = totals[account.pk], caps_gpus.get(account.pk)
                shares = max(1, min(MOST_SHARES, round(gpu_seconds / HOUR_S)))
                cap = "" if cap_gpus is None else f":GrpTRES=gres/gpu={cap_gpus}"
                limit = f"GrpTRESMins=gres/gpu={gpu_seconds // 60}{cap}"
                yield f"Account - '{names[account.pk]}':Fairshare={shares}:{limit}"

    lines = [f"# The budgets of {cluster} in {period}, from Tranche.", f"Cluster - '{slurm_cluster}'"]
    for parent in tree.in_order:
        if below := list(lines_below(parent)):
            lines += [f"Parent - '{names[parent.pk]}'", *below]
    return "\n".join(lines) + "\n", warnings


def _slurm_names(cluster: Cluster, tree: Tree) -> tuple[dict[int, str], list[str]]:
    """A unique Slurm name for each account, and warnings. An account keeps a name that is mapped to it alone."""
    scopes = list(cluster.scopes.order_by("pk").values_list("name", "account"))
    uses, mapped, warnings = Counter(name for name, _ in scopes), defaultdict(list), []
    for name, account_id in scopes:
        if uses[name] == 1 and name != ROOT and SAFE_NAME.fullmatch(name):
            mapped[account_id].append(name)
    names, taken = {tree.root.pk: ROOT}, {ROOT, *uses}
    alike = Counter(_safe(account.name) for account in tree.in_order[1:])
    for account in tree.in_order[1:]:
        if account.pk in names or account.parent_id not in names:
            continue
        if account.is_archived and not any(mapped[each.pk] for each in tree.subtree(account)):
            continue
        # The import split a Slurm account with both users and children into a programme and a project. Join them.
        own = [each for each in tree.children(account) if mapped[each.pk][:1] == [account.name.lower()]]
        if own and own[0].is_project and not mapped[account.pk]:
            mapped[account.pk], mapped[own[0].pk] = mapped[own[0].pk], []
            names[own[0].pk] = ""
        if known := mapped[account.pk]:
            names[account.pk] = known[0]
            warnings += [f"The budget of {account} goes to {known[0]}, and none to {other}." for other in known[1:]]
            continue
        short = _safe(account.name)
        name = short if alike[short] == 1 and short not in taken else _safe(account.path)
        while not name or name in taken:
            name = f"{name or 'account'}-{account.pk}"
        names[account.pk] = name
        taken.add(name)
        if account.is_project and name != account.name.lower():
            warnings.append(f"{account} is called {name} in Slurm. Map that to it, so that its jobs are charged.")
    return {pk: name for pk, name in names.items() if name}, warnings


def _safe(name: str) -> str:
    return slugify(re.sub(r"[/.]", " ", name))[:64]
