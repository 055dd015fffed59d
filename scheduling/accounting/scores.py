"""Adjusting fair-share scores for what the cycle cannot see: work that bypassed Tranche, and refunds by hand."""

from collections.abc import Iterable

from budgets import clock
from budgets.tree import Tree
from scheduling.accounting.outside_use.charges import ChargedSpan
from scheduling.cycle import snapshot
from scheduling.engine import Engine, Snapshot
from scheduling.models import Cluster, EngineState


def count_in_scores(cluster: Cluster, spans: Iterable[ChargedSpan]) -> None:
    """A span with negative GPUs takes use off a score. The caller holds the cluster's lock."""
    # While cycles fail, loading the engine may fail too, and that must not stop a refund or a launcher's report.
    if cluster.failing_since:
        return
    stored, now = EngineState.objects.filter(cluster=cluster), clock.now()
    memory = stored.values_list("memory", flat=True).get() or {}
    # Past use needs only the accounts, however many jobs the cluster has.
    accounts = Snapshot(clock.epoch_s(now), [], snapshot.accounts_of(cluster, Tree.load(), now))
    engine = Engine(accounts, {"use": memory["use"]} if "use" in memory else None)
    for span in spans:
        engine.record_use(*span)
    stored.update(memory=memory | {"use": engine.memory()["use"]})
