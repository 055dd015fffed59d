"""Reserved spans of a cluster's calendar."""

from django.db import models
from django.db.models import F, Q

from budgets import clock
from budgets.models import Account
from scheduling.models.clusters import Cluster


class Window(models.Model):
    """A span, once or recurring, in which GPUs belong first to an account, to debugging, or to repairs."""

    class Kind(models.TextChoices):
        SHARED = "shared"
        EXCLUSIVE = "exclusive"
        MAINTENANCE = "maintenance"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="windows")
    name = models.CharField(max_length=100)
    kind = models.CharField(max_length=12, choices=Kind)
    owner = models.ForeignKey(
        Account, models.PROTECT, null=True, blank=True, related_name="windows", help_text="None: it is for debugging."
    )
    gpus = models.PositiveIntegerField(default=0)
    nodes = models.JSONField(default=list, blank=True, help_text="Those under maintenance; none named means all.")
    starts_at = models.DateTimeField(help_text="The first occurrence. Later ones keep its local hours.")
    ends_at = models.DateTimeField()
    time_zone = models.CharField(max_length=64)
    recurrence = models.CharField(max_length=200, blank=True, help_text="An iCalendar RRULE, daily or weekly.")
    exceptions = models.JSONField(default=list, blank=True, help_text="Local dates on which it does not open.")
    valid_from = models.DateTimeField(default=clock.now, help_text="It was not open before this, whatever its times.")
    cancelled_at = models.DateTimeField(null=True, blank=True)
    original = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="Its first version, if it was edited.",
    )

    class Meta:
        constraints = [models.CheckConstraint(condition=Q(starts_at__lt=F("ends_at")), name="window_has_length")]

    def __str__(self) -> str:
        return self.name
