"""Reading a cluster's log of changes.

Each cycle begins a revision, which takes in the changes that have been committed since the one before. So a change
cannot be missed, however long its transaction takes. The log is kept for a while, for the other worker processes.
"""

import secrets
from dataclasses import dataclass
from typing import NamedTuple

from django.db import connection
from django.db.models import Q, Subquery

from scheduling.models import Cluster, ClusterChange

Kind = ClusterChange.Kind

KEPT_CHANGES = 20_000
"""For each cluster. A process that is further behind builds its engine again."""
_PRUNED_EVERY = 1000
_MARK_AND_LATER_SETUP = """
SELECT subject FROM scheduling_clusterchange WHERE id = %s UNION ALL
SELECT subject FROM scheduling_clusterchange
WHERE kind = 'setup' AND cluster_id = %s AND (revision > %s OR revision IS NULL) LIMIT 2
"""


class Revision(NamedTuple):
    number: int
    token: int
    """After a rollback or a restore, the number may be given out again."""


@dataclass(frozen=True)
class Changes:
    jobs: set[int]
    attempts: set[int]
    """By their jobs' ids."""
    has_setup_changed: bool


def begin_revision(cluster: Cluster) -> Revision:
    """The caller holds the cluster's lock, and reads the cluster only after this."""
    mark = ClusterChange.objects.create(cluster=cluster, kind=Kind.REVISION, subject=secrets.randbits(63))
    ClusterChange.objects.filter(cluster=cluster, revision=None).update(revision=mark.pk)
    return Revision(mark.pk, mark.subject)


def changes_since(cluster: Cluster, seen: Revision) -> Changes | None:
    """None if the log does not have that revision."""
    rows = ClusterChange.objects.filter(cluster=cluster, revision__gte=seen.number)
    rows = rows.filter(Q(revision__gt=seen.number) | Q(kind=Kind.REVISION))
    subjects: dict[str, set[int]] = {kind: set() for kind in Kind}
    for kind, subject in rows.values_list("kind", "subject"):
        subjects[kind].add(subject)
    if seen.token not in subjects[Kind.REVISION]:
        return None
    return Changes(subjects[Kind.JOB], subjects[Kind.ATTEMPT], bool(subjects[Kind.SETUP]))


def latest_revision(cluster: Cluster) -> Revision | None:
    marks = ClusterChange.objects.filter(cluster=cluster, kind=Kind.REVISION, revision__isnull=False)
    found = marks.order_by("-revision").values_list("pk", "subject")[:1]
    return Revision(*found[0]) if found else None


def is_setup_as_of(cluster: Cluster, seen: Revision) -> bool:
    """Whether the log has that revision, and no later change to the setup. It needs no lock."""
    # Plain SQL, because every submission asks.
    with connection.cursor() as cursor:
        cursor.execute(_MARK_AND_LATER_SETUP, [seen.number, cluster.pk, seen.number])
        return list(cursor.fetchall()) == [(seen.token,)]


def prune(cluster: Cluster, seen: Revision | None, latest: Revision) -> None:
    if seen is None or seen.number // _PRUNED_EVERY != latest.number // _PRUNED_EVERY:
        log = ClusterChange.objects.filter(cluster=cluster, revision__isnull=False)
        log.filter(revision__lt=Subquery(log.order_by("-revision").values("revision")[KEPT_CHANGES:][:1])).delete()
