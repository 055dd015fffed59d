from django.db import models

from scheduling.engine import Reason
from scheduling.models.clusters import Cluster
from scheduling.models.jobs import Job


class SetAside(models.Model):
    """A job that a cluster's cycle has failed on. The row outlasts `until`, so that nobody is told twice."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="set_aside", db_index=False)
    job = models.ForeignKey(Job, models.CASCADE, related_name="+")
    cause = models.TextField()
    until = models.DateTimeField(help_text="When the cycle tries the job again.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "job"], name="set_aside_unique")]

    @property
    def reason(self) -> Reason:
        text = f"{self.cause} That is a fault in Tranche. The job is set aside, and tried again every few minutes."
        return Reason("set-aside", text)
