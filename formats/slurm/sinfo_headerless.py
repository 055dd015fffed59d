"""Finds the names, GRES and states in an `sinfo -h` table by what its columns hold.

Bare numbers and words could be anything, so CPUs, memory and features are left unread.
"""

import re
from collections.abc import Callable, Sequence

from formats.errors import UnreadableFile
from formats.slurm.gres import NOTHING, parse_gres
from formats.slurm.hostlist import HOSTLIST
from formats.slurm.sinfo_columns import GPU_GRES, SinfoColumns
from formats.slurm.sinfo_table import RERUN, SinfoRow, SinfoTable, check_width, join_text
from formats.slurm.states import is_state

Column = Sequence[str]

PARTITION_STATES = frozenset({"up", "down", "drain", "inact", "inactive"})
NEVER_A_HOST = NOTHING | PARTITION_STATES | {"infinite", "unlimited", "unknown", "all", "yes", "no", "off"}
# Partitions and features are often named after a GPU model, which looks much like a host name.
GPU_MODEL = re.compile(r"(?:[abhpv]|g[bh])[123]00|a[134]0|l40?s?|t4|k80|(?:rtx|mi)\d+\w*", re.IGNORECASE)
TEXT_COLUMNS_TRIED = 12


def infer_columns(table: SinfoTable) -> tuple[SinfoColumns, list[SinfoRow]]:
    # A partition without nodes has the state n/a, and no names to give.
    rows = [row for row in table.rows if not ("n/a" in row.cells and "0" in row.cells)] or table.rows
    shortest = min(rows, key=lambda row: len(row.cells))
    width = len(shortest.cells)
    check_width(shortest.cells)
    if all(len(row.cells) == width for row in rows):
        return _infer(rows), rows
    # Rows differ in length because of a reason's words, which may stand in any column.
    best: tuple[tuple[bool, int], list[SinfoRow]] | None = None
    for text_column in range(width)[-TEXT_COLUMNS_TRIED:]:
        joined = [SinfoRow(row.line, join_text(row.cells, text_column, width, " ")) for row in rows]
        if _holds_only_text(joined, text_column) and _is_tidy(joined):
            likelihood = _likelihood(joined, text_column)
            if best is None or likelihood >= best[0]:
                best = likelihood, joined
    if best is None:
        raise UnreadableFile(f"line {shortest.line}: the row is cut short or has fewer columns than others; {RERUN}")
    return _infer(best[1]), best[1]


def _likelihood(rows: list[SinfoRow], text_column: int) -> tuple[bool, int]:
    """Score one way to split the rows: `none` marks the reason, and other columns each hold one kind of value."""
    columns = [set(column) for column in zip(*(row.cells for row in rows), strict=True)]
    reasons = columns.pop(text_column)
    sorts = sum(len({(cell.isdigit(), cell.isalpha()) for cell in column}) for column in columns)
    return "none" in reasons, -sorts


def _holds_only_text(rows: list[SinfoRow], column: int) -> bool:
    cells = {row.cells[column] for row in rows}
    return not any(GPU_GRES.search(cell) or (is_state(cell) and " " not in cell) for cell in cells)


def _is_tidy(rows: list[SinfoRow]) -> bool:
    """No column mixes GRES or states with other things, as columns do when they are shifted."""
    for column in map(set, zip(*(row.cells for row in rows), strict=True)):
        if any(GPU_GRES.search(cell) for cell in column) and not all(map(_is_gres, column)):
            return False
        if any(map(is_state, column - PARTITION_STATES)) and not all(map(is_state, column)):
            return False
    return True


def _is_gres(cell: str) -> bool:
    return cell.lower() in NOTHING or ":" in cell


def _infer(rows: list[SinfoRow]) -> SinfoColumns:
    columns: dict[int, Column] = dict(enumerate(zip(*(row.cells for row in rows), strict=True)))
    gres, states = _gres_column(columns), _state_columns(columns)
    if gres is None:
        return SinfoColumns(names=None, gres=None, states=states)
    others = {position: column for position, column in columns.items() if position not in (gres, *states)}
    return SinfoColumns(names=_name_column(others, columns[gres]), gres=gres, states=states)


def _gres_column(columns: dict[int, Column]) -> int | None:
    with_gpus = [position for position, column in columns.items() if any(map(GPU_GRES.search, set(column)))]
    if not with_gpus:
        return next((position for position, column in columns.items() if set(column) == {"(null)"}), None)
    # GRES in use names device indexes, or at least never exceeds what the node has.
    totals = [position for position in with_gpus if not any("IDX:" in cell for cell in columns[position])]
    if len(totals) < 2:
        return next(iter(totals), None)
    return max(totals, key=lambda position: sum(parse_gres(cell).whole.total() for cell in columns[position]))


def _state_columns(columns: dict[int, Column]) -> tuple[int, ...]:
    """Half of the values are enough, so that a state that is unknown gets refused and not overlooked."""
    values = {position: set(column) for position, column in columns.items() if "up" not in column}
    states = [position for position, cells in values.items() if 2 * sum(map(is_state, cells)) >= len(cells)]
    return tuple([position for position in states if not values[position] <= PARTITION_STATES] or states)


def _name_column(columns: dict[int, Column], gres: Column) -> int | None:
    candidates = {
        position: column
        for position, column in columns.items()
        if all(HOSTLIST.fullmatch(cell) and re.match(r"\d*[a-z]", cell, re.I) for cell in set(column))
        and not any(cell.lower() in NEVER_A_HOST for cell in set(column))
    }
    signs: list[Callable[[Column], int]] = [
        lambda column: any("[" in cell for cell in column),
        lambda column: len(set(zip(column, gres, strict=True))) == len(set(column)),
        lambda column: not any(GPU_MODEL.fullmatch(word) for cell in set(column) for word in cell.split(",")),
        lambda column: all(re.search(r"\d", word) for cell in set(column) for word in cell.split(",")),
        lambda column: len(set(column)),
    ]
    for sign in signs:
        scores = {position: sign(column) for position, column in candidates.items()}
        candidates = {p: column for p, column in candidates.items() if scores[p] == max(scores.values())}
    if len(set(candidates.values())) > 1:
        numbers = " and ".join(str(position + 1) for position in candidates)
        raise UnreadableFile(f"without a header, columns {numbers} could each be the node names; run sinfo without -h")
    return next(iter(candidates), None)
