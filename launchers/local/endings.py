"""What the ends of its replicas mean for an attempt. Once it has a `cause` in its handle, the rest are killed."""

from typing import Any

from launchers.journal import Journal, Stay
from launchers.protocol import EventKind

End = dict[str, Any]


def judged(stay: Stay, replicas: list[dict[str, Any]]) -> list[End]:
    """The ends so far, in order. Each `was_told` only if it counts as having left because of a notice."""
    job = stay.decision.job
    pairs = zip(replicas, job.roles_by_rank, strict=True)
    deciding = [each.get("ended") for each, role in pairs if job.ends_with in ("", role.name)]
    ends = sorted((each["ended"] for each in replicas if "ended" in each), key=lambda end: end["at"])
    # One replica may say it for all. But each must exit with 0, or its part of the result may be missing.
    is_done = any(each.get("is_done") for each in replicas) and all(
        end.get("exit_code") == 0 for end in deciding if end
    )
    told = [end for end in ends if end.get("was_told") and not is_done]
    if any(stay.may_leave_for_withdrawn_notice(end["at"]) for end in told):
        stay.reinstate_notice()
    has_notice = stay.leave_by_s is not None
    if all(end and end.get("exit_code") == 0 and (is_done or not (has_notice and end["was_told"])) for end in deciding):
        stay.handle.setdefault("cause", {"exit_code": 0})
    if not has_notice:
        ends = [end | {"was_told": False} for end in ends]
    # One replica that goes wrong ends the gang. After notice, the others still get their time.
    for end in ends:
        if "exit_code" not in end or (end["exit_code"] and not end["was_told"]):
            stay.handle.setdefault("cause", end)
    return ends


def finish(journal: Journal, stay: Stay, ends: list[End]) -> None:
    cause, at_s = stay.handle.get("cause"), ends[-1]["at"]
    if cause is None:
        journal.finish(stay, EventKind.ENDED, at_s=at_s, exit_code=max(end["exit_code"] for end in ends))
    elif "loss" in cause:
        journal.finish(stay, EventKind.LOST, at_s=at_s, message=cause["loss"])
    elif "refusal" in cause:
        journal.finish(stay, EventKind.REFUSED, at_s=at_s, message=cause["refusal"])
    else:
        stay.leave_by_s = None  # It has ended by itself.
        kind = EventKind.FAILED if cause["exit_code"] else EventKind.ENDED
        journal.finish(stay, kind, at_s=at_s, exit_code=cause["exit_code"])
