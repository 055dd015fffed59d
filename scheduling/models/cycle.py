"""What a cluster's scheduling cycle keeps between runs."""

from statistics import median
from typing import Self

from django.db import models

from budgets import clock
from budgets.units import format_start_range
from scheduling.engine import Reason
from scheduling.models.clusters import Cluster, overdue_before
from scheduling.models.jobs import Job


class EngineState(models.Model):
    """What the engine carries from one cycle to the next."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="engine_state")
    memory = models.JSONField(null=True, blank=True)
    cycled_at = models.DateTimeField(null=True, blank=True)
    recent_cycles_ms = models.JSONField(default=list, blank=True, help_text="How long each took, the latest last.")
    size = models.PositiveIntegerField(default=0, help_text="Waiting jobs, attempts and accounts in that cycle.")
    explain_after = models.DateTimeField(null=True, blank=True, help_text="None while no standings are stored.")

    @property
    def cycle_ms(self) -> float:
        return float(self.recent_cycles_ms[-1]) if self.recent_cycles_ms else 0

    @property
    def typical_cycle_ms(self) -> float:
        return float(median(self.recent_cycles_ms or [0]))

    @property
    def slowest_cycle_ms(self) -> float:
        return float(max(self.recent_cycles_ms, default=0))

    @property
    def is_overdue(self) -> bool:
        return self.cycled_at is not None and self.cycled_at < overdue_before()


class CycleTrigger(models.Model):
    """Whether a cycle has been requested. It has its own row, so that a request never waits for the cluster's lock."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    sent_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        db_table = "scheduling_nudge"


class SetAsideQuerySet(models.QuerySet["SetAside"]):
    def in_force(self) -> Self:
        """The unfinished jobs that the cycle leaves out at present."""
        return self.filter(until__gt=clock.now(), job__ended_at=None).order_by("job")


class SetAside(models.Model):
    """A job that a cluster's cycle has failed on. The row outlasts `until`, so that nobody is told twice."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="set_aside", db_index=False)
    job = models.ForeignKey(Job, models.CASCADE, related_name="+")
    cause = models.TextField()
    until = models.DateTimeField(help_text="When the cycle tries the job again.")

    objects = SetAsideQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "job"], name="set_aside_unique")]

    @property
    def reason(self) -> Reason:
        text = f"A fault in Tranche has set this job aside, and it is tried again every few minutes. {self.cause}"
        return Reason("set-aside", text)


class Standing(models.Model):
    """A waiting job's place in one cluster's queue, and why it waits. Only a large cluster stores them, as a cache."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="standings", db_index=False)
    job = models.ForeignKey(Job, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    place = models.PositiveIntegerField()
    code = models.CharField(max_length=40)
    text = models.TextField()
    numbers = models.JSONField(default=dict)
    earliest_at = models.DateTimeField(null=True, blank=True)
    starts_at = models.DateTimeField(null=True, blank=True)
    latest_at = models.DateTimeField(null=True, blank=True)
    promised = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["cluster", "place"], name="standing_by_place")]
        constraints = [models.UniqueConstraint(fields=["job", "cluster"], name="standing_unique")]

    @property
    def blocker(self) -> Reason:
        return Reason(self.code, self.text, self.numbers)

    @property
    def range_words(self) -> str:
        ends = self.earliest_at, self.latest_at
        return format_start_range(*(clock.seconds_between(clock.now(), at) if at else None for at in ends))


class QueueStatusCache(models.Model):
    """A large cluster's scores and survey, pickled with its standings. It is a cache, a few seconds old."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    scores = models.BinaryField()
    survey = models.BinaryField()

    class Meta:
        db_table = "scheduling_digest"
