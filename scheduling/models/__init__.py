from scheduling.models.clusters import CapacityRecord, Cluster, EngineState, Node, NodeTest, Nudge, Outage, Scope
from scheduling.models.jobs import Attempt, Decision, Job, JobNote, Standing, StoredProspects
from scheduling.models.outside import OutsideUse
from scheduling.models.terms import Contract, Override, ProtectionGrant, Window
from scheduling.models.usage import ClusterUsage, DailyUsage, HourlyTally, HourlyUsage, PeriodTally, PeriodUsage

__all__ = [
    "Attempt",
    "CapacityRecord",
    "Cluster",
    "ClusterUsage",
    "Contract",
    "DailyUsage",
    "Decision",
    "EngineState",
    "HourlyTally",
    "HourlyUsage",
    "Job",
    "JobNote",
    "Node",
    "NodeTest",
    "Nudge",
    "Outage",
    "OutsideUse",
    "Override",
    "PeriodTally",
    "PeriodUsage",
    "ProtectionGrant",
    "Scope",
    "Standing",
    "StoredProspects",
    "Window",
]
