from django.db import models


class ServiceHeartbeat(models.Model):
    """When a worker or beat was last at work on a host, or when a backup was last made."""

    name = models.CharField(max_length=20)
    host = models.CharField(max_length=255, blank=True)
    at = models.DateTimeField()

    class Meta:
        db_table = "monitoring_pulse"
        constraints = [models.UniqueConstraint(fields=["name", "host"], name="pulse_unique")]
