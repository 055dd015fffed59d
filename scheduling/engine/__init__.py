"""The scheduling policy: plain Python, with no Django, no clock and no I/O."""

from scheduling.engine.admission import why_never_fits
from scheduling.engine.engine import Engine
from scheduling.engine.policy import Policy
from scheduling.engine.records import (
    Account,
    AccountId,
    Attempt,
    Decision,
    Job,
    JobClass,
    JobId,
    LongBounds,
    Node,
    Notice,
    NoticeWithdrawal,
    Phase,
    Reason,
    ReservationCharge,
    Role,
    Seconds,
    Snapshot,
    SpentPolicy,
    Standing,
    Start,
    Window,
    WindowKind,
)
