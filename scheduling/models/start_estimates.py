"""What waiting jobs were told of their starts, and what came of it. Times are epoch seconds, as in the engine."""

from django.db import models
from django.db.models import Q

from scheduling.models.clusters import Cluster
from scheduling.models.jobs import Job
from scheduling.models.usage import Tally


class ObservedWait(models.Model):
    """A job's look ahead at one stage of a wait. The wait's first row also has the range that the job was given."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="observed_waits", db_index=False)
    job = models.ForeignKey(Job, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    queued_s = models.BigIntegerField(help_text="When the wait began.")
    observed_s = models.BigIntegerField()
    line = models.CharField(max_length=10, blank=True, help_text="Empty if the job could not start before some time.")
    kind = models.CharField(max_length=10)
    look_ahead_s = models.BigIntegerField()
    shortest_s = models.BigIntegerField(null=True, blank=True)
    middle_s = models.BigIntegerField(null=True, blank=True)
    longest_s = models.BigIntegerField(null=True, blank=True)
    ended_s = models.BigIntegerField(null=True, blank=True)
    has_started = models.BooleanField(default=False)

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "observed_s"], name="observed_wait_by_time"),
            models.Index(fields=["cluster", "job"], condition=Q(ended_s=None), name="observed_wait_unended"),
        ]


class StartCalibration(models.Model):
    """A cluster's `scheduling.analytics.start_ranges.Calibration`, and when to work on it next."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    multiples = models.JSONField(default=dict)
    free_starts = models.JSONField(default=dict)
    observed_s = models.BigIntegerField(default=0)
    observe_after_s = models.BigIntegerField(default=0)
    fit_after_s = models.BigIntegerField(default=0)


class StartRangeTally(Tally):
    """How the first ranges fared, for the waits that ended in a period."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["period", "cluster"], name="start_range_tally_unique")]
