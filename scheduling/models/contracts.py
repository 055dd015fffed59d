"""A cluster's time-slicing contract, and the exceptions to it."""

from django.db import models

from budgets import clock
from budgets.models import Account, User
from budgets.units import DAY_S, HOUR_S, MINUTE_S
from scheduling.models.clusters import Cluster


class Contract(models.Model):
    """A cluster's time-slice terms."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="contract")
    longest_protection_s = models.PositiveIntegerField(default=8 * HOUR_S)
    default_protection_s = models.PositiveIntegerField(default=HOUR_S)
    notice_s = models.PositiveIntegerField(default=5 * MINUTE_S)
    free_notice_s = models.PositiveIntegerField(default=30)
    debug_gpus = models.PositiveIntegerField(default=8)
    debug_limit_s = models.PositiveIntegerField(default=15 * MINUTE_S)
    debug_daily_gpu_seconds = models.PositiveIntegerField(default=8 * HOUR_S)
    session_gpus = models.PositiveIntegerField(default=8)
    session_limit_s = models.PositiveIntegerField(default=4 * HOUR_S)
    sessions_per_person = models.PositiveIntegerField(default=2)
    idle_warning_s = models.PositiveIntegerField(default=30 * MINUTE_S)
    idle_limit_s = models.PositiveIntegerField(default=0, help_text="0: an idle job leaves only for one that waits.")
    longest_limit_s = models.PositiveIntegerField(default=30 * DAY_S)
    default_limit_s = models.PositiveIntegerField(default=7 * DAY_S)
    long_entitlement_percent = models.PositiveIntegerField(default=200)
    long_cluster_percent = models.PositiveIntegerField(default=95)

    @property
    def longest_run_s(self) -> int:
        """The longest time limit with which a job that has not agreed to preemption starts."""
        return max(self.longest_limit_s, self.longest_protection_s)

    @property
    def stated_limit_s(self) -> int:
        """For such a job without a time limit of its own."""
        return min(self.default_limit_s, self.longest_run_s)

    def longest_protection_of(self, job_class: str) -> int:
        limits_s = {"debug": self.debug_limit_s, "session": self.session_limit_s, "free": 0}
        return limits_s.get(job_class, self.longest_protection_s)


class Override(models.Model):
    """One term of a cluster's contract that is different for an account and all below it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="overrides", db_index=False)
    account = models.ForeignKey(Account, models.CASCADE, related_name="overrides")
    term = models.CharField(max_length=40)
    value = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "account", "term"], name="override_unique")]

    @property
    def described(self) -> str:
        return f"its own {self.term.removesuffix('_s').replace('_', ' ')} in the contract of {self.cluster}"


class ProtectionGrant(models.Model):
    """Leadership's approval of protection beyond the contract, for a project's work that cannot resume."""

    project = models.ForeignKey(Account, models.PROTECT, related_name="protection_grants")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="protection_grants")
    protection_s = models.PositiveIntegerField()
    expires_at = models.DateTimeField(help_text="Jobs submitted before this moment may use it.")
    approved_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    approved_at = models.DateTimeField(default=clock.now)
    reason = models.CharField(max_length=500)
