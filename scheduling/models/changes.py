"""The log of changes that keeps a worker's engine up to date."""

from django.db import models
from django.db.models import Q

from scheduling.models.clusters import Cluster


class ClusterChange(models.Model):
    """Something that a cluster's engine depends on has changed. Database triggers write these rows."""

    class Kind(models.TextChoices):
        JOB = "job"
        ATTEMPT = "attempt"
        SETUP = "setup", "Nodes, accounts, budgets, the contract or windows"
        REVISION = "revision", "A cycle has begun a revision"

    cluster = models.ForeignKey(Cluster, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    kind = models.CharField(max_length=8, choices=Kind)
    subject = models.BigIntegerField(help_text="A job's id, or a revision's random token.")
    revision = models.BigIntegerField(null=True, blank=True, help_text="None until a cycle has seen it.")

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "revision"], name="change_by_revision"),
            models.Index(fields=["cluster", "revision"], condition=Q(kind="setup"), name="change_of_setup"),
        ]
