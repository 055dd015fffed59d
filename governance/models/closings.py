from django.db import models
from django.db.models import Q

from budgets.models import Period, User


class Closing(models.Model):
    """The terms on which a quarter was closed. The ledger has the entries, and `FrozenFigures` the result."""

    class Policy(models.TextChoices):
        NONE = "none", "Nothing"
        CAPPED = "capped", "Up to a cap"
        ALL = "all", "All that is left"

    period = models.OneToOneField(Period, models.PROTECT, primary_key=True, related_name="closing")
    into = models.ForeignKey(Period, models.PROTECT, related_name="+", help_text="Where hours were carried to.")
    policy = models.CharField(max_length=6, choices=Policy)
    cap_percent = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Of each account's own budget.")
    actor = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.CharField(max_length=500)
    split_attempts = models.PositiveIntegerField(default=0, help_text="Those known to have run across its end.")
    endings = models.JSONField(
        default=list, help_text="Of each loan and top-up: its id, what had gone back, and its debt at the close."
    )

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(policy="capped", cap_percent__isnull=False) | (~Q(policy="capped") & Q(cap_percent=None)),
                name="closing_has_cap_only_if_capped",
            )
        ]
