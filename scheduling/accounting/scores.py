"""Adjusting fair-share scores for what the cycle cannot see: work that bypassed Tranche, and refunds by hand."""

from collections.abc import Iterable

from scheduling.accounting.outside_use.charges import ChargedSpan
from scheduling.cycle import run, snapshot
from scheduling.models import Cluster


def count_in_scores(cluster: Cluster, spans: Iterable[ChargedSpan]) -> None:
    """A span with negative GPUs takes use off a score. The caller holds the cluster's lock."""
    # While cycles fail, loading the engine may fail too, and that must not stop a refund or a launcher's report.
    if cluster.failing_since:
        return
    state = snapshot.load(cluster)
    for span in spans:
        state.engine.record_use(*span)
    run.save_engine_state(cluster, state)
