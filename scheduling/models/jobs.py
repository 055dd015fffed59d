import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from budgets import clock, encryption
from budgets.models import Account, User
from scheduling.engine import Reason
from scheduling.models.clusters import Cluster
from scheduling.models.terms import ProtectionGrant

KEPT_CHECKPOINTS = 100


class JobQuerySet(models.QuerySet["Job"]):
    def update(self, **changes: Any) -> int:
        return super().update(**changes, changed_at=Now())


class Job(models.Model):
    class Class(models.TextChoices):
        BATCH = "batch"
        DEBUG = "debug"
        SESSION = "session"
        FREE = "free"

    class State(models.TextChoices):
        QUEUED = "queued"
        HELD = "held"
        RUNNING = "running"
        COMPLETED = "completed"
        FAILED = "failed"
        CANCELLED = "cancelled"
        STOPPED = "stopped"

    LIVE = (State.QUEUED, State.HELD, State.RUNNING)

    name = models.CharField(max_length=200, blank=True)
    key = models.CharField(max_length=400, blank=True, help_text="Its cluster's name for it, if it was born there.")
    owner = models.ForeignKey(User, models.PROTECT, related_name="jobs")
    project = models.ForeignKey(Account, models.PROTECT, related_name="jobs", db_index=False)
    clusters = models.ManyToManyField(Cluster, related_name="eligible_jobs")
    cluster = models.ForeignKey(
        Cluster, models.PROTECT, related_name="jobs", help_text="Where it last ran, or else its first choice."
    )
    job_class = models.CharField(max_length=10, choices=Class)
    replicas = models.PositiveIntegerField(default=1)
    gpus_per_replica = models.PositiveIntegerField(default=1)
    one_per_node = models.BooleanField(default=False, help_text="No two of its replicas share a node.")
    min_runtime_s = models.PositiveIntegerField()
    protection_grant = models.ForeignKey(
        ProtectionGrant, models.PROTECT, null=True, blank=True, related_name="jobs", db_index=False
    )
    priority = models.IntegerField(default=0)
    resumable = models.BooleanField(default=True)
    retries = models.PositiveSmallIntegerField(default=0, help_text="How often it is run again after its own failure.")
    cpu_millis = models.PositiveIntegerField(default=0)
    memory_mib = models.PositiveIntegerField(default=0)
    labels = models.JSONField(default=dict, blank=True)
    tolerations = models.JSONField(default=list, blank=True)
    image = models.CharField(max_length=500, blank=True)
    command = models.JSONField(default=list, blank=True)
    environment_names = models.JSONField(default=list, blank=True)
    encrypted_environment = models.TextField(
        blank=True, editable=False, help_text="Empty once the values have been dropped."
    )
    mounts = models.JSONField(default=list, blank=True)
    array = models.BigIntegerField(null=True, blank=True, help_text="The first job of those submitted with it.")
    array_index = models.PositiveIntegerField(null=True, blank=True, help_text="Counts from 0.")

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    submitted_at = models.DateTimeField(default=clock.now)
    queued_at = models.DateTimeField(null=True, blank=True, help_text="The start of a wait that no attempt has ended.")
    ended_at = models.DateTimeField(null=True, blank=True)
    end_reason = models.TextField(blank=True)
    changed_at = models.DateTimeField(db_default=Now(), db_index=True, help_text="By the database's clock.")

    objects = JobQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["state", "cluster"], name="job_by_state"),
            models.Index(fields=["cluster", "ended_at"], name="job_by_end"),
            models.Index(fields=["project", "ended_at", "submitted_at"], name="job_by_project"),
            models.Index(fields=["job_class", "owner", "state"], name="job_by_class"),
            models.Index(fields=["owner", "id"], condition=Q(ended_at=None), name="job_unfinished"),
            models.Index(fields=["array"], condition=Q(array__isnull=False), name="job_by_array"),
        ]
        constraints = [
            models.CheckConstraint(condition=Q(replicas__gte=1, gpus_per_replica__gte=1), name="job_has_gpus"),
            models.UniqueConstraint(fields=["key", "cluster"], condition=~Q(key=""), name="job_key_unique"),
            models.CheckConstraint(
                condition=Q(state="queued", ended_at=None, queued_at__isnull=False)
                | Q(state__in=["held", "running"], ended_at=None, queued_at=None)
                | (~Q(state__in=["queued", "held", "running"]) & Q(ended_at__isnull=False)),
                name="job_times_match_state",
            ),
        ]

    def __str__(self) -> str:
        return f"job {self.pk}"

    def save(self, *args: Any, **options: Any) -> None:
        self.changed_at = Now()
        if options.get("update_fields"):
            options["update_fields"] = [*options["update_fields"], "changed_at"]
        super().save(*args, **options)

    @property
    def gpus(self) -> int:
        return self.replicas * self.gpus_per_replica

    @property
    def environment(self) -> dict[str, str]:
        """It raises `KeyMissing` without its key. `scheduling.jobs.environments` says who may see it."""
        return json.loads(encryption.decrypt(self.encrypted_environment)) if self.encrypted_environment else {}

    @environment.setter
    def environment(self, values: Mapping[str, str]) -> None:
        self.environment_names = list(values)
        self.encrypted_environment = encryption.encrypt(json.dumps(dict(values))) if values else ""


class Attempt(models.Model):
    """One stay of a job on nodes. It holds its GPUs from placement until the launcher says that it has ended."""

    class State(models.TextChoices):
        PLACED = "placed"
        RUNNING = "running"
        NOTICE = "notice", "Given notice"
        ENDED = "ended"

    class Outcome(models.TextChoices):
        COMPLETED = "completed"
        PREEMPTED = "preempted"
        EXPIRED = "expired", "Reached its limit"
        IDLE = "idle", "Stopped for being idle"
        EMERGENCY = "emergency", "Stopped in an emergency"
        CANCELLED = "cancelled"
        FAILED = "failed"
        LOST = "lost"
        REFUSED = "refused"

    job = models.ForeignKey(Job, models.PROTECT, related_name="attempts", db_index=False)
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    nodes = models.JSONField(help_text="One name for each replica.")
    protection_s = models.PositiveIntegerField()
    notice_s = models.PositiveIntegerField()

    queued_at = models.DateTimeField()
    placed_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True, blank=True)
    protected_until = models.DateTimeField(null=True, blank=True)
    checkpointed_at = models.DateTimeField(null=True, blank=True)
    checkpoints = models.JSONField(default=list, blank=True, help_text="The latest ones, in seconds since 1970.")
    noticed_at = models.DateTimeField(null=True, blank=True)
    leave_by = models.DateTimeField(null=True, blank=True)
    killed_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    outcome = models.CharField(
        max_length=10, choices=Outcome, blank=True, help_text="Before the end: what it will be, if it is interrupted."
    )
    exit_code = models.IntegerField(null=True, blank=True)
    message = models.TextField(blank=True)
    log = models.TextField(blank=True)
    connect = models.TextField(blank=True)
    native_id = models.CharField(max_length=100, blank=True, help_text="Its id in the cluster's own accounting.")

    measured_at = models.DateTimeField(null=True, blank=True, help_text="Of the last reading of all its GPUs.")
    idle_gpus = models.PositiveIntegerField(default=0, help_text="In that reading.")
    idle_since = models.DateTimeField(
        null=True, blank=True, help_text="Set while every reading finds all of them idle."
    )
    idle_gpu_seconds = models.PositiveBigIntegerField(default=0, help_text="Held and measured as idle, in all.")
    idle_step = models.PositiveSmallIntegerField(
        default=0, help_text="1: it has been warned; 2: it has lost protection."
    )

    clock_offset_s = models.BigIntegerField(default=0, help_text="What is added to the launcher's times.")
    charged_from = models.DateTimeField(null=True, blank=True, help_text="None while it is free, or has not started.")
    charged_until = models.DateTimeField(null=True, blank=True, help_text="How far the ledger has got.")
    refunded_from = models.DateTimeField(null=True, blank=True)
    is_scored = models.BooleanField(default=False, help_text="It has ended, and the engine's memory includes its use.")

    class Meta:
        ordering = ["pk"]
        indexes = [
            models.Index(fields=["cluster", "ended_at"], name="attempt_by_end"),
            models.Index(fields=["cluster"], condition=Q(is_scored=False), name="attempt_unscored"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["job", "number"], name="attempt_numbers_unique"),
            models.UniqueConstraint(fields=["job"], condition=Q(ended_at=None), name="job_runs_once_at_a_time"),
            models.CheckConstraint(condition=Q(started_at__lte=F("ended_at")), name="attempt_ends_after_start"),
        ]

    @property
    def state(self) -> "Attempt.State":
        if self.ended_at:
            return self.State.ENDED
        if self.leave_by:
            return self.State.NOTICE
        return self.State.RUNNING if self.started_at else self.State.PLACED

    @property
    def is_protected(self) -> bool:
        return self.protected_until is not None and self.protected_until > clock.now()

    def note_checkpoint(self, at: datetime) -> None:
        self.checkpointed_at = max(at, self.checkpointed_at or at)
        self.checkpoints = sorted({*self.checkpoints, clock.epoch_s(at)})[-KEPT_CHECKPOINTS:]

    @property
    def charged_gpu_seconds(self) -> int:
        """Its cost so far, whether or not the ledger has it yet, before any refund."""
        return self._gpu_seconds_since(self.charged_from)

    @property
    def refunded_gpu_seconds(self) -> int:
        return self._gpu_seconds_since(self.refunded_from)

    def _gpu_seconds_since(self, start: datetime | None) -> int:
        return self.job.gpus * max(0, clock.seconds_between(start, self.ended_at or clock.now())) if start else 0


class Decision(models.Model):
    """An entry of a cluster's feed. Positions count up from 1 without gaps."""

    class Kind(models.TextChoices):
        START = "start"
        NOTICE = "notice"
        KILL = "kill"

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="decisions", db_index=False)
    position = models.PositiveBigIntegerField()
    kind = models.CharField(max_length=10, choices=Kind)
    attempt = models.ForeignKey(Attempt, models.PROTECT, related_name="decisions")
    at = models.DateTimeField()
    reason_code = models.CharField(max_length=40)
    reason = models.TextField()
    numbers = models.JSONField(default=dict, blank=True)
    for_job = models.ForeignKey(Job, models.PROTECT, null=True, blank=True, related_name="+", db_index=False)

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["cluster", "position"], name="feed_position_unique")]


class JobNote(models.Model):
    """Something that happened to a job and is not for its launcher: a renewal, an upgrade, a voided promise."""

    job = models.ForeignKey(Job, models.PROTECT, related_name="notes")
    at = models.DateTimeField(default=clock.now)
    code = models.CharField(max_length=40)
    text = models.TextField()

    class Meta:
        ordering = ["pk"]


class Standing(models.Model):
    """A waiting job on one of its clusters. Those of a large cluster are stored, and are some seconds old."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="standings", db_index=False)
    job = models.ForeignKey(Job, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    place = models.PositiveIntegerField()
    code = models.CharField(max_length=40)
    text = models.TextField()
    numbers = models.JSONField(default=dict)
    starts_at = models.DateTimeField(null=True, blank=True)
    promised = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["cluster", "place"], name="standing_by_place")]
        constraints = [models.UniqueConstraint(fields=["job", "cluster"], name="standing_unique")]

    @property
    def blocker(self) -> Reason:
        return Reason(self.code, self.text, self.numbers)


class Digest(models.Model):
    """A large cluster's scores and survey, pickled with its standings. It is a cache, a few seconds old."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    scores = models.BinaryField()
    survey = models.BinaryField()
