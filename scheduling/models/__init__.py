from scheduling.models.clusters import (
    CapacityRecord,
    Cluster,
    EngineState,
    FormerSize,
    Halt,
    Node,
    NodeTest,
    Nudge,
    Outage,
    Scope,
)
from scheduling.models.jobs import Attempt, Decision, Digest, Job, JobNote, Standing
from scheduling.models.outside import OutsideUse
from scheduling.models.set_aside import SetAside
from scheduling.models.terms import Contract, Override, ProtectionGrant, Window
from scheduling.models.usage import (
    ClusterUsage,
    DailyUsage,
    FrozenStarts,
    HourlyTally,
    HourlyUsage,
    PeriodTally,
    PeriodUsage,
)

__all__ = [
    "Attempt",
    "CapacityRecord",
    "Cluster",
    "ClusterUsage",
    "Contract",
    "DailyUsage",
    "Decision",
    "Digest",
    "EngineState",
    "FormerSize",
    "FrozenStarts",
    "Halt",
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
    "SetAside",
    "Standing",
    "Window",
]
