"""Constructors for the edits of a draft, one for each kind of change."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.conf import settings

from budgets.errors import Refusal
from budgets.models import Account
from governance.models import Change
from governance.plans.context import terms_of
from governance.plans.drafts import UNSEEN, Edit
from scheduling.models import Cluster, Window

Kind = Change.Kind


def hours(
    cluster: Cluster, account_id: int, gpu_seconds: int | None, seen: Any = UNSEEN, *, to_reserve: bool = False
) -> Edit:
    """A parent's change is passed down to its parts, unless it is to go to its reserve or come from there."""
    keys = {"kind": Kind.HOURS, "cluster_id": cluster.pk, "account_id": account_id}
    return Edit(Change(after=gpu_seconds, to_reserve=to_reserve, **keys), seen)


def proposed_hours(cluster: Cluster, account_id: int, gpu_seconds: int | None) -> Edit:
    """A figure that a draft begins with. It passes nothing down, and follows later changes above it."""
    edit = hours(cluster, account_id, gpu_seconds)
    edit.change.origin = Change.Origin.PROPOSED
    return edit


def cap(cluster: Cluster, account: Account, gpus: int | None, seen: Any = UNSEEN) -> Edit:
    return Edit(Change(kind=Kind.CAP, cluster=cluster, account=account, after=gpus), seen)


def funding_code(cluster: Cluster, account: Account, code: str, seen: Any = UNSEEN) -> Edit:
    return Edit(Change(kind=Kind.FUNDING_CODE, cluster=cluster, account=account, after=code), seen)


def phases(cluster: Cluster, project: Account, spans: Sequence[Sequence[int]], seen: Any = UNSEEN) -> Edit:
    """Each span is its start and end in epoch seconds, and its GPU-seconds."""
    return Edit(Change(kind=Kind.PHASES, cluster=cluster, account=project, after=sorted(map(list, spans))), seen)


def contract(
    cluster: Cluster, terms: Mapping[str, int | None], account: Account | None = None, seen: Mapping[str, Any] = {}
) -> list[Edit]:
    return [
        Edit(
            Change(kind=Kind.CONTRACT, cluster=cluster, account=account, term=term, after=value), seen.get(term, UNSEEN)
        )
        for term, value in terms.items()
    ]


def window(new: Window, replacing: Window | None = None) -> Edit:
    """`new` is not saved."""
    new.time_zone = new.time_zone or settings.TIME_ZONE
    new.nodes, new.exceptions = sorted(set(new.nodes)), sorted(set(new.exceptions))
    if new.kind == Window.Kind.MAINTENANCE and new.gpus:
        raise Refusal("Maintenance names nodes, or none for the whole cluster; it has no GPU count.", field="gpus")
    return Edit(Change(kind=Kind.WINDOW, cluster=new.cluster, account=new.owner, window=replacing, after=terms_of(new)))


def no_window(old: Window) -> Edit:
    return Edit(Change(kind=Kind.WINDOW, cluster=old.cluster, account=old.owner, window=old, after=None))
