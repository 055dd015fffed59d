"""Which reports of a Slurm job are of the same run.

A job's id is not enough, since a requeue runs it again and Slurm uses ids again. Nor is its start: a table's times have
no zone, an hour comes twice when the clocks go back, and `sacct --truncate` cuts a run into pieces. So two reports of
an id are of one run if they start together, if they overlap, or if one is the other shifted by a zone's difference.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.conf import settings

from budgets.units import DAY_S, HOUR_S
from formats.slurm.impossible import CLOCKS_DIFFER_S
from scheduling.accounting.outside_use.runs import Run, merged
from scheduling.models import OutsideUse

ZONE_STEP_S = 900
"""Zones differ by multiples of this."""
FARTHEST_FROM_UTC_S = 14 * HOUR_S
ENDS_DIFFER_S = 600
"""How far a launcher's word on a run's length may be from that of Slurm's accounting."""
MAY_RUN_AGAIN = ("REQUEUED", "PREEMPTED", "NODE_FAIL", "RESIZING")


@dataclass(slots=True)
class Change:
    """Without an old run it is a new row, and without a new one the row is removed."""

    pk: int | None
    old: Run | None
    new: Run | None


class Withdrawal(NamedTuple):
    """A run that should not have been imported: Tranche started it itself, or it ran past its limit."""

    run: Run
    limit_s: int | None = None


def settle(stored: Mapping[int, Run], told: Sequence[Run], withdrawn: Sequence[Withdrawal] = ()) -> list[Change]:
    """What becomes of one job's stored runs, given all that one file or one call of a launcher tells of it."""
    if len(told) == 1 and not withdrawn:
        if not stored:
            return [Change(None, None, told[0])]
        if len(stored) == 1 and told[0] in stored.values():
            return []
    rows = [Change(pk, run, None if _is_withdrawn(run, withdrawn) else run) for pk, run in stored.items()]
    news = [Change(None, None, run) for run in told]
    _join_overlapping(news)
    _pair(rows, news)
    _join_overlapping(rows := rows + news)
    _drop_outdated_waits(rows)
    _keep_keys_unique(rows)
    return [row for row in rows if row.old != row.new]


def is_misplaced(told: Run, stored: Iterable[Run]) -> bool:
    """Whether it is known at other times, which needed no zone. Then the file's zone is wrong."""
    return bool(told.started_at) and any(old.started_at and not old.zone and _is_shifted(old, told) for old in stored)


def is_zone_shift(shift_s: int, slack_s: int = 0) -> bool:
    return slack_s < abs(shift_s) < DAY_S - slack_s and (shift_s + slack_s) % ZONE_STEP_S <= 2 * slack_s


def are_alike(one: Run, other: Run, clock_changes_s: Sequence[int] = (0,)) -> bool:
    """In who ran them, in size and in length. One that is still running may be the shorter."""
    are_of_tables = one.zone and other.zone
    if not _same_people(one, other) or (are_of_tables and one.gpus != other.gpus):
        return False
    slack_s = 0 if are_of_tables else ENDS_DIFFER_S
    if one.has_ended and other.has_ended:
        is_as_long = any(abs(other.length_s - one.length_s - each) <= slack_s for each in clock_changes_s)
        return is_as_long and _agree(one.state, other.state)
    running, ended = sorted((one, other), key=lambda run: run.has_ended)
    return not ended.has_ended or running.length_s <= ended.length_s + slack_s


def _started(rows: Sequence[Change]) -> Iterator[tuple[Change, Run]]:
    return ((row, row.new) for row in rows if row.new and row.new.started_at)


def _pair(rows: Sequence[Change], news: Sequence[Change]) -> None:
    """Each told run goes into one stored run at most, the likeliest first. A file's runs never go into each other."""
    by_phase: dict[int, list[tuple[Change, Run]]] = defaultdict(list)
    for row, run in _started(rows):
        by_phase[run.start_s % ZONE_STEP_S].append((row, run))
    has_one_run = len(rows) == len(news) == 1
    pairs = [
        (likeness, new, told, row, old)
        for new, told in _started(news)
        for row, old in by_phase[told.start_s % ZONE_STEP_S]
        if (likeness := _likeness(old, told, has_one_run))
    ]
    pairs.sort(key=lambda pair: (-pair[0], pair[2].start_s, pair[4].start_s))
    paired = set[int | None]()
    for _, new, told, row, old in pairs:
        if new.new and row.pk not in paired:
            row.new, new.new = _joined(old, told), None
            paired.add(row.pk)
    # A run whose zone was not recorded may be stored once for each zone in which it was imported.
    for _, _, told, row, old in pairs:
        if row.pk not in paired and old.zone == OutsideUse.UNKNOWN_ZONE and told.has_ended and are_alike(old, told):
            row.new = None


def _likeness(old: Run, told: Run, has_one_run: bool = False) -> int:
    """0 if they are two runs. A corrected zone can put one run of a requeued job just where another was stored."""
    if old.start_s == told.start_s:
        return 3 if are_alike(old, told) else 1
    return 2 if _is_shifted(old, told, has_one_run) else 0


def _is_shifted(one: Run, other: Run, has_one_run: bool = True) -> bool:
    shift_s = other.start_s - one.start_s
    if not ((one.zone or other.zone) and is_zone_shift(shift_s)):
        return False
    changes_s, waits_are_known = _clock_changes_s(one, other), one.submitted_at and other.submitted_at
    if waits_are_known and _submits_differ_s(one, other) - shift_s not in changes_s:
        return False
    if _overlap(one, other):
        # A launcher counts suspended time too, and may have missed the end.
        is_observed = any(not (run.zone or run.state) for run in (one, other))
        return are_alike(one, other, changes_s) or (is_observed and _same_people(one, other))
    if one.zone == other.zone and shift_s not in changes_s:
        # Either sacct ran in two zones, or the job ran twice.
        cannot_run_again = one.has_ended and other.has_ended and not {one.state, other.state} & {*MAY_RUN_AGAIN}
        if not (has_one_run and cannot_run_again and waits_are_known and abs(shift_s) <= FARTHEST_FROM_UTC_S):
            return False
    return are_alike(one, other, changes_s)


def _clock_changes_s(one: Run, other: Run) -> list[int]:
    """By how much a span of the two may differ, because the clocks changed meanwhile."""
    margin = timedelta(hours=1)
    first = min(run.submitted_at or run.started_at or run.until for run in (one, other)) - margin
    last = max(one.until, other.until) + margin
    changes_s = [0]
    if one.zone != other.zone and one.submitted_at and (one.start_s - one.submitted_at.timestamp()) % ZONE_STEP_S:
        # Neither zone may be the true one. Waits that differ by just an hour, and are not round, are no coincidence.
        changes_s += [HOUR_S, -HOUR_S]
    for zone in map(ZoneInfo, {one.zone, other.zone, settings.TIME_ZONE} - {"", OutsideUse.UNKNOWN_ZONE}):
        before, after = (when.astimezone(zone).utcoffset() or timedelta() for when in (first, last))
        changes_s += [int((after - before).total_seconds()), int((before - after).total_seconds())]
    return changes_s


def _joined(old: Run, told: Run) -> Run:
    """Times that needed no zone are right. Of others, the later import's are."""
    if _is_shifted(old, told):
        knows_less = (told.has_ended, told.length_s) < (old.has_ended, old.length_s)
        if not old.zone or (knows_less and told.zone in (old.zone, OutsideUse.UNKNOWN_ZONE)):
            return merged(old, told.moved_to(old))
        old = old.moved_to(told)
        return merged(old._replace(until=told.until) if told.has_ended else old, told)
    if abs(told.start_s - old.start_s) <= CLOCKS_DIFFER_S:
        return merged(old, told.moved_to(old)._replace(submitted_at=told.submitted_at, zone=told.zone))
    first, last = min(old, told, key=lambda run: run.start_s), max(old, told, key=lambda run: run.until)
    return merged(old, told)._replace(started_at=first.started_at, until=last.until, has_ended=last.has_ended)


def _join_overlapping(rows: Sequence[Change]) -> None:
    """A job cannot run twice at once. A run that was submitted at another time is another job's, or misplaced."""
    last: Change | None = None
    for row, run in sorted(_started(rows), key=lambda each: each[1].start_s):
        if last and last.new and _are_one(last.new, run):
            kept, gone = (row, last) if row.pk and not last.pk else (last, row)
            assert kept.new
            assert gone.new
            last, kept.new, gone.new = kept, _joined(kept.new, gone.new), None
        else:
            last = row


def _are_one(earlier: Run, later: Run) -> bool:
    if earlier.start_s == later.start_s:
        return True
    if not (_overlap(earlier, later) and _same_people(earlier, later)):
        return False
    start_together = later.start_s - earlier.start_s <= CLOCKS_DIFFER_S and are_alike(earlier, later)
    return start_together or not _submits_differ_s(earlier, later) or _is_shifted(earlier, later)


def _drop_outdated_waits(rows: Sequence[Change]) -> None:
    """A wait is kept once, and not at all when its run is known, so that its demand does not count twice."""
    known = [run for _, run in _started(rows)]
    waits = [(row, row.new) for row in rows if row.new and not row.new.started_at]
    for row, wait in sorted(waits, key=lambda each: (not each[1].has_ended, not each[0].pk)):
        others = (run for run in known if not (wait.has_ended and run.started_at))
        if any(_same_submission(wait, run) for run in others):
            row.new = None
        else:
            known.append(wait)


def _keep_keys_unique(rows: Sequence[Change]) -> None:
    """A run keeps its key when it is moved, so a later run of its job may start at the time that the key names."""
    taken = {row.new.key for row in rows if row.pk and row.new}
    for row in rows:
        if row.new and not row.pk:
            while row.new.key in taken:
                row.new = row.new._replace(key=f"{row.new.key}+")
            taken.add(row.new.key)


def _is_withdrawn(stored: Run, withdrawn: Sequence[Withdrawal]) -> bool:
    """A run past its limit stays if an import saw its end and accepted it."""
    was_accepted = stored.has_ended and stored.zone != OutsideUse.UNKNOWN_ZONE
    return stored.source == OutsideUse.Source.IMPORTED and any(
        stored.started_at
        and _likeness(stored, run)
        and (not limit_s or (stored.length_s > limit_s and not was_accepted))
        for run, limit_s in withdrawn
    )


def _same_submission(one: Run, other: Run) -> bool:
    shift_s = _submits_differ_s(one, other)
    return not shift_s or (one.zone != other.zone and is_zone_shift(shift_s))


def _submits_differ_s(one: Run, other: Run) -> int:
    """0 if either is not known."""
    return (
        int((other.submitted_at - one.submitted_at).total_seconds()) if one.submitted_at and other.submitted_at else 0
    )


def _overlap(one: Run, other: Run) -> bool:
    return max(one.start_s, other.start_s) < min(one.until, other.until).timestamp()


def _same_people(one: Run, other: Run) -> bool:
    return _agree(one.user, other.user) and _agree(one.scope, other.scope)


def _agree(one: str, other: str) -> bool:
    return not (one and other) or one.casefold() == other.casefold()
