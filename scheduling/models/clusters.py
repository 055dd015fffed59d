import uuid
from statistics import median
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import models
from django.db.models import Exists, OuterRef, Q

from budgets import clock
from budgets.models import Account, Pool
from scheduling.engine import Reason

if TYPE_CHECKING:
    from scheduling.models.jobs import Job
    from scheduling.models.set_aside import SetAside

CYCLE_OVERDUE_S = 120


class Cluster(Pool):
    """A pool of one GPU model, driven by one launcher at a time."""

    identity = models.UUIDField(default=uuid.uuid4, help_text="Tells it from one of its name in another installation.")
    gpu_model = models.CharField(max_length=100, blank=True)
    launcher = models.CharField(max_length=100, blank=True)
    epoch = models.PositiveIntegerField(default=0, help_text="Counts leases. Only the newest lease's holder is heard.")
    is_observed = models.BooleanField(default=False, help_text="Its launcher only meters, and nothing is scheduled.")
    heard_at = models.DateTimeField(null=True, blank=True)
    last_lease_heard_at = models.DateTimeField(null=True, blank=True)
    awaits_reconciling = models.BooleanField(
        default=False, help_text="Attempts of an earlier lease have not been seen since `last_lease_heard_at`."
    )
    usage_zone = models.CharField(max_length=64, blank=True, help_text="The time zone of its daily usage.")
    feed_position = models.PositiveBigIntegerField(default=0)
    metered_until = models.DateTimeField(default=clock.now, help_text="Hourly usage before this hour is final.")
    pause_reason = models.TextField(blank=True, help_text="Set while an operator has paused it.")
    former_names = models.JSONField(default=list, blank=True, help_text="The oldest comes first.")
    failing_since = models.DateTimeField(null=True, blank=True, help_text="Set while its cycles fail.")
    failure = models.TextField(blank=True, help_text="Why the last of them failed.")

    @property
    def first_name(self) -> str:
        """For what must not change when it is renamed, such as the folder of its launcher's journal."""
        return str(self.former_names[0]) if self.former_names else self.name

    @property
    def is_stale(self) -> bool:
        return self.heard_at is None or clock.now() - self.heard_at > clock.real(settings.STALE_AFTER_S)

    @property
    def halt(self) -> Reason | None:
        """Why nothing starts here, whatever the engine would decide."""
        if self.failing_since:
            return Reason("failing", f"The scheduler of {self} is failing, and its operators have been told.")
        if self.pause_reason:
            text = f"An operator has paused {self}, and nothing starts there until it is resumed: “{self.pause_reason}”"
            return Reason("paused", text)
        if self.is_stale:
            return Reason("stale", f"The launcher of {self} is silent, and nothing starts there until it is back.")
        return None

    def unconfirmed_stops(self) -> int:
        """The attempts that have been told to stop, and whose end the launcher has not reported."""
        return self.attempts.filter(ended_at=None, killed_at__isnull=False).count()

    def among(self, jobs: "models.QuerySet[Job]") -> "models.QuerySet[Job]":
        """Those that may run here. It is no join, so the database never begins with all that have ever run here."""
        return jobs.filter(Exists(jobs.model.clusters.through.objects.filter(job=OuterRef("pk"), cluster=self)))

    def jobs_set_aside(self) -> "models.QuerySet[SetAside]":
        """The unfinished jobs that its cycle leaves out for now."""
        return self.set_aside.filter(until__gt=clock.now(), job__ended_at=None).order_by("job")

    def queued_jobs(self) -> "models.QuerySet[Job]":
        return self.among(self.jobs.model.objects.filter(state="queued"))


class Node(models.Model):
    class Health(models.TextChoices):
        HEALTHY = "healthy"
        DRAINING = "draining"
        DOWN = "down"
        MISSING = "missing"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=253)
    gpus = models.PositiveIntegerField()
    foreign_gpus = models.PositiveIntegerField(default=0)
    cpu_millis = models.PositiveIntegerField(null=True, blank=True)
    memory_mib = models.PositiveIntegerField(null=True, blank=True)
    rack = models.CharField(max_length=253, blank=True)
    labels = models.JSONField(default=dict, blank=True)
    taints = models.JSONField(default=list, blank=True)
    gpu_parts = models.JSONField(default=dict, blank=True, help_text="What part of a GPU a shard or a slice is.")
    health = models.CharField(max_length=10, choices=Health, default=Health.HEALTHY)
    health_reason = models.TextField(blank=True)
    absent_since = models.DateTimeField(null=True, blank=True, help_text="Set while inventories leave it out.")
    drain_reason = models.TextField(blank=True, help_text="Set while an operator drains the node.")
    is_stopped = models.BooleanField(default=False, help_text="It was drained by an emergency stop, and is not back.")

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="node_unique")]

    def __str__(self) -> str:
        return self.name

    @property
    def is_available(self) -> bool:
        return self.state == self.Health.HEALTHY

    @property
    def state(self) -> str:
        return self.Health.DRAINING if self.drain_reason and self.health == self.Health.HEALTHY else self.health


class Outage(models.Model):
    """A span in which a node was out of service."""

    class Kind(models.IntegerChoices):
        """An outage only ever moves down this list."""

        ABSENCE = 0, "Left out of the inventory"
        UNATTENDED = 1, "Needed no person"
        ATTENDED = 2, "An operator stepped in"

    node = models.ForeignKey(Node, models.CASCADE, related_name="outages")
    kind = models.PositiveSmallIntegerField(choices=Kind)
    reason = models.TextField(blank=True)
    began_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["node"], condition=Q(ended_at=None), name="one_open_outage")]


class FormerSize(models.Model):
    """How many GPUs a node had, until an inventory gave it another number."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="former_sizes")
    gpus = models.PositiveIntegerField()
    until = models.DateTimeField(default=clock.now)


class Halt(models.Model):
    """A span in which nothing could start on a cluster: it was paused, or had lost its launcher."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="halts")
    began_at = models.DateTimeField(default=clock.now)
    ended_at = models.DateTimeField(null=True, blank=True, help_text="None while a pause lasts.")


class NodeTest(models.Model):
    """An operator's uncharged job on a node that is out of service. The engine never sees it."""

    job = models.OneToOneField("Job", models.CASCADE, primary_key=True, related_name="node_test")
    node = models.ForeignKey(Node, models.CASCADE, related_name="tests")
    limit_s = models.PositiveIntegerField()


class Scope(models.Model):
    """A Slurm account or a Kubernetes namespace, and an account whose projects it may charge."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="scopes", db_index=False)
    name = models.CharField(max_length=253)
    account = models.ForeignKey(Account, models.CASCADE, related_name="scopes")

    class Meta:
        ordering = ["name", "pk"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name", "account"], name="scope_unique")]

    @property
    def described(self) -> str:
        return f"the mapping of “{self.name}” on {self.cluster}"


class CapacityRecord(models.Model):
    """A cluster's GPUs, from this moment until its next record."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="capacity_records")
    at = models.DateTimeField(default=clock.now)
    gpus = models.PositiveIntegerField()
    available_gpus = models.PositiveIntegerField()

    class Meta:
        ordering = ["at", "pk"]
        indexes = [models.Index(fields=["cluster", "at"], name="capacity_by_time")]


class EngineState(models.Model):
    """What the engine carries from one cycle to the next."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="engine_state")
    memory = models.JSONField(null=True, blank=True)
    cycled_at = models.DateTimeField(null=True, blank=True)
    recent_cycles_ms = models.JSONField(default=list, blank=True, help_text="How long each took, the latest last.")
    size = models.PositiveIntegerField(default=0, help_text="Waiting jobs, attempts and accounts in that cycle.")
    explain_after = models.DateTimeField(null=True, blank=True, help_text="None while no standings are stored.")

    @property
    def cycle_ms(self) -> float:
        return float(self.recent_cycles_ms[-1]) if self.recent_cycles_ms else 0

    @property
    def typical_cycle_ms(self) -> float:
        return float(median(self.recent_cycles_ms or [0]))

    @property
    def slowest_cycle_ms(self) -> float:
        return float(max(self.recent_cycles_ms, default=0))

    @property
    def is_overdue(self) -> bool:
        """Even an idle cluster has a cycle every few seconds, so no worker is running."""
        return self.cycled_at is not None and clock.now() - self.cycled_at > clock.real(CYCLE_OVERDUE_S)


class Nudge(models.Model):
    """Whether a cycle is on its way. It has a row of its own, so that asking never waits for the cluster's lock."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    sent_at = models.DateTimeField(null=True, blank=True)
