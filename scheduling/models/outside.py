from django.db import models

from budgets.models import Account
from scheduling.models.clusters import Cluster


class OutsideUse(models.Model):
    """One run of work that Tranche did not start. It is charged to its project, if one can be found."""

    class Source(models.TextChoices):
        BYPASS = "bypass", "Went round Tranche"
        OBSERVED = "observed"
        IMPORTED = "imported"

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="outside_uses", db_index=False)
    key = models.CharField(max_length=400)
    source = models.CharField(max_length=10, choices=Source)
    scope_kind = models.CharField(max_length=10)
    scope = models.CharField(max_length=253, blank=True)
    user = models.CharField(max_length=150, blank=True)
    named_project = models.CharField(max_length=500, blank=True, help_text="What it asked to be charged to.")
    project = models.ForeignKey(Account, models.PROTECT, null=True, blank=True, related_name="outside_uses")
    name = models.CharField(max_length=200, blank=True)
    replicas = models.PositiveIntegerField(default=1)
    gpus = models.PositiveIntegerField()
    submitted_at = models.DateTimeField(null=True, blank=True)
    started_at = models.DateTimeField(null=True, blank=True)
    until = models.DateTimeField(help_text="Its end, or how far it is known to have run. It is charged up to this.")
    has_ended = models.BooleanField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "until"], name="outside_use_by_end")]
        constraints = [models.UniqueConstraint(fields=["cluster", "key"], name="outside_use_unique")]
