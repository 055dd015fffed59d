from scheduling.models.clusters import CapacityRecord, Cluster, EngineState, Node, Nudge, Scope
from scheduling.models.jobs import Attempt, Decision, Job, JobNote, Standing, StoredProspects
from scheduling.models.outside import OutsideUse
from scheduling.models.terms import Contract, Override, ProtectionGrant, Window
from scheduling.models.usage import ClusterUsage, DailyUsage, HourlyUsage, PeriodUsage

__all__ = [
    "Attempt",
    "CapacityRecord",
    "Cluster",
    "ClusterUsage",
    "Contract",
    "DailyUsage",
    "Decision",
    "EngineState",
    "HourlyUsage",
    "Job",
    "JobNote",
    "Node",
    "Nudge",
    "OutsideUse",
    "Override",
    "PeriodUsage",
    "ProtectionGrant",
    "Scope",
    "Standing",
    "StoredProspects",
    "Window",
]
