"""What waiting jobs pay for the GPUs that are kept for them."""

from django.db import models
from django.db.models import F, Q

from budgets import clock
from scheduling.models.clusters import Cluster
from scheduling.models.jobs import Job


class ChargedReservation(models.Model):
    """Up to about an hour of a job's hold or promise, as the engine priced it. It counts evenly over its span."""

    class Kind(models.TextChoices):
        HOLD = "hold", "Kept for it while other jobs had notice to leave."
        PROMISE = "promise", "Kept from other jobs for its promised start."

    job = models.ForeignKey(Job, models.PROTECT, related_name="reservation_charges")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="reservation_charges", db_index=False)
    kind = models.CharField(max_length=10, choices=Kind)
    gpu_seconds = models.PositiveBigIntegerField()
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    refunded_at = models.DateTimeField(null=True, blank=True, help_text="Set if the cluster made it useless.")

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["cluster", "ends_at"], name="reservation_charge_by_end")]
        constraints = [models.CheckConstraint(condition=Q(starts_at__lte=F("ends_at")), name="reservation_has_length")]

    @property
    def net_gpu_seconds(self) -> int:
        return 0 if self.refunded_at else self.gpu_seconds

    def gpu_seconds_between(self, first_s: int, last_s: int) -> int:
        return self._gpu_seconds_before(last_s) - self._gpu_seconds_before(first_s)

    @property
    def span_s(self) -> tuple[int, int]:
        """In epoch seconds. It is never empty."""
        start_s = clock.epoch_s(self.starts_at)
        return start_s, max(clock.epoch_s(self.ends_at), start_s + 1)

    def _gpu_seconds_before(self, at_s: int) -> int:
        start_s, end_s = self.span_s
        return self.gpu_seconds * (min(max(at_s, start_s), end_s) - start_s) // (end_s - start_s)
