"""Provisional budgets: when a quarter turns with no plan for a cluster, the last planned rates go on until it has one.

They are not in the ledger before the close, so a draft still starts from nothing and replaces them whole.
"""

from dataclasses import dataclass
from functools import cached_property

from django.db.models import Exists, Min, OuterRef, QuerySet, Sum

from budgets import clock
from budgets.entitlement import Span
from budgets.models import Budget, LedgerEntry, Period, Phase, Pool


def planned(cluster: Pool | int) -> QuerySet[Period]:
    """The periods in which a plan gives some project hours. Carried or moved hours alone are no plan."""
    return Period.objects.filter(Exists(_planned_budgets().filter(cluster=cluster, period=OuterRef("pk"))))


def is_planned(period: Period) -> bool:
    """On any cluster."""
    return _planned_budgets().filter(period=period).exists()


def _planned_budgets() -> QuerySet[Budget]:
    return Budget.objects.filter(is_fixed=True, own_gpu_seconds__gt=0, account__is_project=True)


@dataclass(frozen=True)
class Provisional:
    cluster: Pool
    period: Period
    source: Period
    """The period whose rates go on."""

    @classmethod
    def of(cls, cluster: Pool, period: Period) -> "Provisional | None":
        """None if the period has a plan, or none before it had one, or the cluster is retired by its end."""
        if cluster.retired_at and cluster.retired_at < period.ends_at:
            return None
        source = planned(cluster.pk).filter(starts_at__lte=period.starts_at).last()
        return cls(cluster, period, source) if source and source != period else None

    @classmethod
    def all_in(cls, period: Period) -> list["Provisional"]:
        unplanned = Pool.objects.exclude(Exists(_planned_budgets().filter(cluster=OuterRef("pk"), period=period)))
        return [found for cluster in unplanned if (found := cls.of(cluster, period))]

    @classmethod
    def in_force(cls, period: Period) -> list["Provisional"]:
        """Those that count as budgets: from the start of the period until its close writes them to the ledger."""
        return cls.all_in(period) if period.state in (Period.State.OPEN, Period.State.ENDED) else []

    @cached_property
    def gpu_seconds(self) -> dict[int, int]:
        """By project, what its average rate there gives in this period. Carried hours, loans and top-ups end there."""
        phases = Phase.objects.filter(budget__cluster=self.cluster, budget__period=self.source).order_by()
        lasting = phases.exclude(kind=Phase.Kind.TEMPORARY).filter(budget__account__is_archived=False)
        rows = list(lasting.values_list("budget__account").annotate(Sum("gpu_seconds"), Min("starts_s")))
        # A lab that began in the middle of a quarter budgeted only the rest of it.
        span_s = clock.epoch_s(self.source.ends_at) - min((starts_s for *_, starts_s in rows), default=0)
        entries = LedgerEntry.objects.filter(
            kind=LedgerEntry.Kind.CARRY_IN, budget__cluster=self.cluster, budget__period=self.source
        )
        carried = dict(entries.order_by().values_list("budget__account").annotate(Sum("gpu_seconds")))
        rates = {pk: (held - carried.get(pk, 0)) * self.period.length_s // span_s for pk, held, _ in rows}
        return {pk: gpu_seconds for pk, gpu_seconds in rates.items() if gpu_seconds > 0}

    def span(self, gpu_seconds: int) -> Span:
        """They are due evenly over the whole period."""
        return Span(clock.epoch_s(self.period.starts_at), clock.epoch_s(self.period.ends_at), gpu_seconds, "even")

    @cached_property
    def caps(self) -> dict[int, int | None]:
        capped = Budget.objects.filter(cluster=self.cluster, period=self.source, cap_gpus__isnull=False)
        return dict(capped.values_list("account", "cap_gpus"))
