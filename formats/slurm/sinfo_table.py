"""Cuts the text of an `sinfo` table into a header and rows of cells, whatever separates them."""

import re
from dataclasses import dataclass
from itertools import dropwhile, pairwise

from formats.errors import UnreadableFile, at
from formats.limits import MAX_COLUMNS, MAX_FIELD_CHARS, MAX_NODE_MENTIONS
from formats.slurm.sinfo_columns import GPU_GRES, HEADINGS, TEXT_HEADINGS, heading_of
from formats.slurm.states import is_state
from formats.tables import delimiter_in, quoted_cells

RERUN = """run `sinfo -N -o "%N|%T|%G|%c|%m|%f|%E"`"""
HEADER_WITHIN_LINES = 20
# `sinfo -l` prints the date and `-M` the cluster's name; people add rules, and spreadsheets a `sep=` line.
NOT_A_ROW = re.compile(r"[-=+|,;:\s\"]*|sep=.|CLUSTER: \S+|\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4}")
HEADING_STARTS = {heading[:length] for heading in HEADINGS for length in range(4, len(heading) + 1)}
ANY_HEADING = "|".join(map(re.escape, sorted(HEADING_STARTS, key=len, reverse=True)))
TOUCHING_HEADING = re.compile(rf"(?:{ANY_HEADING})(?=$|{ANY_HEADING})")

Line = tuple[int, str]


@dataclass(frozen=True, slots=True)
class SinfoRow:
    line: int
    cells: list[str]
    crowded: tuple[int, ...] = ()
    """The columns whose cell touches the next one, and so may have been cut to fit."""


@dataclass(frozen=True, slots=True)
class SinfoTable:
    headings: list[str]
    """Empty if the table has no header. Its rows may then differ in length."""
    rows: list[SinfoRow]
    delimited: bool


def looks_like_sinfo(text: str) -> bool:
    lines = _lines(text)
    return any(_is_header(line) for _, line in lines[:HEADER_WITHIN_LINES]) or any(_is_data(line) for _, line in lines)


def split_table(text: str) -> SinfoTable:
    lines = _lines(text)
    if len(lines) > MAX_NODE_MENTIONS:
        raise UnreadableFile(f"the table has more than {MAX_NODE_MENTIONS:,} rows")
    for position, (number, line) in enumerate(lines[:HEADER_WITHIN_LINES]):
        if _is_header(line):
            if any(_is_data(above) for _, above in lines[:position]):
                # `sort` moves the header; the rows above it are still rows.
                position = -1
            with at(f"line {number}"):
                check_width(_words(line))
            return _below_header(line, [row for row in lines[position + 1 :] if row[1].strip() != line.strip()])
    return _without_header(lines)


def join_text(cells: list[str], column: int, width: int, delimiter: str) -> list[str]:
    """Give all surplus cells to the column of free text, whose words were taken for cells."""
    end = column + 1 + len(cells) - width
    return [*cells[:column], delimiter.join(cells[column:end]), *cells[end:]]


def _lines(text: str) -> list[Line]:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if not NOT_A_ROW.fullmatch(line.strip())]
    for number, line in lines:
        if len(line) > MAX_FIELD_CHARS:
            raise UnreadableFile(f"line {number} is longer than {MAX_FIELD_CHARS:,} characters")
    return lines


def _words(line: str) -> list[str]:
    return re.findall(r"[^\s|;,\"]+", line)


def _is_header(line: str) -> bool:
    words = [line[start:end] for start, end in _heading_spans(re.sub(r"[|;,\"]", " ", line))]
    known = [heading for word in words if (heading := heading_of(word)) in HEADINGS]
    # A title such as "Cluster nodes" is made of headings too.
    is_title = not line.isupper() and not {"GRES", "NODELIST", "HOSTNAMES"}.intersection(known)
    return len(known) >= max(2, len(words) / 2) and not is_title and not GPU_GRES.search(line)


def _is_data(line: str) -> bool:
    words = _words(line)
    states = [word for word in words if word.islower() and is_state(word)]
    return len(words) > 1 and bool(GPU_GRES.search(line) or (states and ("(null)" in words or "up" in words)))


def _is_slurm_value(cell: str) -> bool:
    return "(null)" in cell or "gpu:" in cell or is_state(cell)


def check_width(cells: list[str]) -> None:
    if len(cells) > MAX_COLUMNS:
        raise UnreadableFile(f"the table has more than {MAX_COLUMNS} columns")


def _below_header(header: str, lines: list[Line]) -> SinfoTable:
    delimiter = delimiter_in(header)
    if delimiter:
        headings = [heading_of(cell) for cell in _cells(header, delimiter)]
        while not headings[-1]:
            headings.pop()
    else:
        spans = _heading_spans(header)
        headings = [heading_of(header[start:end]) for start, end in spans]
        if rows := _aligned_rows(headings, spans, lines):
            return SinfoTable(headings, rows, delimited=False)
    rows = []
    for number, line in lines:
        with at(f"line {number}"):
            rows.append(SinfoRow(number, _fit(_cells(line, delimiter), headings, delimiter)))
    return SinfoTable(headings, rows, delimited=bool(delimiter))


def _without_header(lines: list[Line]) -> SinfoTable:
    data = [line for _, line in lines if _is_data(line)]
    # Commas and semicolons also occur inside cells, so they separate only where nothing else does.
    delimiter = next((mark for mark in "|\t" if all(mark in line.strip() for line in data)), "")
    if not delimiter and any(len(line.split()) == 1 for line in data):
        delimiter = ";" if ";" in data[0] else ","
    rows = [SinfoRow(number, _cells(line, delimiter)) for number, line in lines]
    # Above the first row there may be a title, which is told from a row by having neither GRES nor a state.
    rows = list(dropwhile(lambda row: not any(map(_is_slurm_value, row.cells)), rows)) or rows
    return SinfoTable([], rows, delimited=bool(delimiter))


def _cells(line: str, delimiter: str) -> list[str]:
    if not delimiter:
        return line.split()
    # Slurm never quotes, so a quote in a reason is plain text; a spreadsheet does, around cells with a delimiter.
    if '"' in line and (delimiter != "|" or line.startswith('"')) and (cells := quoted_cells(line, delimiter)):
        return cells
    if delimiter == ",":
        cells = re.findall(r"((?:\([^()]*+\)|\[[^\[\]]*+\]|[^,])*+),", f"{line},")
    else:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def _fit(cells: list[str], headings: list[str], delimiter: str) -> list[str]:
    width = len(headings)
    while len(cells) > width and not cells[-1]:
        cells.pop()
    if not delimiter and len(cells) == width - 1:
        # Between spaces an empty cell leaves no trace. Slurm leaves only these two empty.
        blank = "NODELIST" if "n/a" in cells else "RESERVATION"
        if blank in headings:
            cells.insert(headings.index(blank), "")
    text_columns = [column for column, heading in enumerate(headings) if heading in TEXT_HEADINGS]
    # With commas, the surplus may as well come from a list of features, hosts or GRES.
    if len(cells) > width and len(text_columns) == 1 and delimiter != ",":
        cells = join_text(cells, text_columns[0], width, delimiter or " ")
    if len(cells) < width:
        raise UnreadableFile(f"the row is cut short: it has {len(cells)} of the header's {width} columns")
    if len(cells) > width:
        raise UnreadableFile(f"the row has {len(cells)} columns and the header {width}; {RERUN}")
    return cells


def _heading_spans(header: str) -> list[tuple[int, int]]:
    """`sinfo -O` puts nothing between columns, so a heading that fills its column touches the next one."""
    spans = []
    for word in re.finditer(r"\S+", header):
        parts = list(TOUCHING_HEADING.finditer(header, *word.span()))
        touching = "".join(part[0] for part in parts) == word[0]
        spans += [part.span() for part in parts] if touching else [word.span()]
    return spans


def _aligned_rows(headings: list[str], spans: list[tuple[int, int]], lines: list[Line]) -> list[SinfoRow] | None:
    """The rows cut by position, provided that every cell lines up with the left or right edge of its heading."""
    cuts = [0]
    longest_first = sorted((line for _, line in lines), key=len, reverse=True)
    for (_, end), (start, _) in pairwise(spans):
        gaps = (gap for gap in range(start - 1, end - 1, -1) if _is_blank(gap, longest_first))
        cuts.append(next(gaps, start))
    rows = []
    for number, line in lines:
        cells = []
        for heading, (start, end), (left, right) in zip(headings, spans, pairwise([*cuts, len(line)]), strict=True):
            cell = line[left:right].strip()
            cell_start = line.find(cell, left)
            if cell and cell_start != start and cell_start + len(cell) != end:
                return None
            if " " in cell and heading in HEADINGS and heading not in TEXT_HEADINGS:
                return None
            cells.append(cell)
        crowded = tuple(column for column, cut in enumerate(cuts[1:]) if len(line[cut - 1 : cut + 1].strip()) == 2)
        # A word that runs on under a heading just one space away more likely has no fixed width at all.
        if any(spans[column + 1][0] - spans[column][1] == 1 for column in crowded) and len(line.split()) >= len(spans):
            return None
        rows.append(SinfoRow(number, cells, crowded))
    return rows


def _is_blank(position: int, lines: list[str]) -> bool:
    return all(line[position : position + 1] in ("", " ") for line in lines)
