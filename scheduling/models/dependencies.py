"""That one job comes after another."""

from django.db import models
from django.db.models import F, Q

from scheduling.models.jobs import Job


class Dependency(models.Model):
    class Kind(models.TextChoices):
        """Each value is the name of the field that a job is submitted with."""

        SUCCESS = "after", "completes"
        FAILURE = "after_failure", "fails"
        ANY = "after_any", "ends"

    job = models.ForeignKey(Job, models.PROTECT, related_name="dependencies", db_index=False)
    on = models.ForeignKey(Job, models.PROTECT, related_name="dependants", help_text="An array's first job: all of it.")
    kind = models.CharField(max_length=15, choices=Kind)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["job", "on"], name="dependency_unique"),
            models.CheckConstraint(condition=~Q(job=F("on")), name="dependency_on_another"),
        ]
