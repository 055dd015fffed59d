"""The columns of an `sacct` table. Slurm escapes nothing, so only what each may hold tells where a field ends."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from operator import itemgetter

from formats.errors import quoted
from formats.slurm.sacct_record import DURATION, NO_VALUE, TIME
from formats.tables import column_key, quoted_cells

JOB_ID = re.compile(r"\d{1,20}(?:_\d{1,10}|_\[[^\n]{0,2000}|\+\d{1,10})?(?:\.[\w+-]{1,40})?", re.ASCII)
TRES = re.compile(rf'[^\s=,"]++=[^\s=,"]++(?:,[^\s=,"]++=[^\s=,"]++)*+|{NO_VALUE}')
NUMBER = re.compile(rf"\d{{1,20}}(?:\.\d+)?[KMG]?(?:-\d+K?)?|{NO_VALUE}", re.ASCII)
ONE_LINE = re.compile(r"[^\n]*")
WORD = re.compile(r"\S*")
READ = {
    **dict.fromkeys(["jobid", "jobidraw"], (JOB_ID, "a job's id")),
    **dict.fromkeys(["submit", "start", "end"], (TIME, "a time as sacct prints it with SLURM_TIME_FORMAT unset")),
    **dict.fromkeys(["alloctres", "reqtres"], (TRES, "a list such as cpu=8,gres/gpu=1")),
    **dict.fromkeys(["allocgres", "reqgres"], (WORD, "a list such as gpu:1")),
    **dict.fromkeys(["nnodes", "allocnodes"], (NUMBER, "a number")),
    **dict.fromkeys(["account", "user", "cluster"], (ONE_LINE, "a name")),
    "elapsed": (DURATION, "a duration such as 1-02:03:04"),
    **dict.fromkeys(["timelimit", "timelimitraw"], (re.compile(r"[\w:+./()-]*", re.ASCII), "a time limit")),
    "elapsedraw": (re.compile(rf"\d{{1,12}}|{NO_VALUE}", re.ASCII), "a number of seconds"),
    "state": (re.compile(r"[A-Za-z_+]*(?: by ?[\w+-]*)?"), "a job's state"),
}
LANDMARKS = {
    **dict.fromkeys(["alloccpus", "ncpus", "reqcpus", "associd", "cputimeraw", "uid", "gid", "priority"], NUMBER),
    **dict.fromkeys(["exitcode", "derivedexitcode"], re.compile(r"(?:\d+:\d+)?")),
    **dict.fromkeys(["cputime", "suspended", "totalcpu"], DURATION),
    "eligible": TIME,
    "": re.compile(""),
}
FREE_TEXT = frozenset(
    {"jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir", "constraints", "container"}
    | {"extra", "stdin", "stdout", "stderr", "wckey", "licenses", "reason", "reservation"}
)
LISTS = re.compile(r"nodelist|flags|partition|\w+gres|tresusage\w+")
_ID_COLUMN = r"(?<![A-Za-z])Job[ _]?ID(?:[ _]?Raw)?(?![A-Za-z])"
_HEADER = re.compile(rf"(?=.*{_ID_COLUMN})\W*[A-Za-z]\w*(?:\W+[A-Za-z]\w*)*\W*", re.IGNORECASE | re.ASCII)
_DATA = re.compile(r"\d{4}-\d\d-\d\dT\d\d:|\bcpu=\d+,|\b\d\d:\d\d:\d\d\b")


def is_header(line: str) -> bool:
    """Whether the line is a header. An `sacct` command that lists the columns is not one."""
    return len(line) < 10_000 and "sacct " not in line and bool(_HEADER.fullmatch(line.strip()))


class SacctColumns:
    def __init__(self, header: str) -> None:
        plain = header.replace('"', "") if header.count('"') > 3 else header
        gaps = [gap.strip(" ") or " " for gap in re.findall(r"(?<=\w)\W+(?=\w)", plain)] or ["|"]
        self.delimiter = max(gaps, key=lambda gap: (gap != " ", gaps.count(gap)))
        self.titles = [title.strip() for title in (plain.split() if gaps == [" "] * len(gaps) else self.split(plain))]
        self.names = [column_key(title) for title in self.titles]
        self._read = [(index, READ[name][0].fullmatch) for index, name in enumerate(self.names) if name in READ]
        self._patterns = [READ[name][0] if name in READ else LANDMARKS.get(name, ONE_LINE) for name in self.names]
        self._pick_read: Callable[[Sequence[str]], Sequence[str]] = (
            itemgetter(*(index for index, _ in self._read)) if self._read else tuple
        )
        self._all_read = re.compile("\n".join(f"(?:{self._patterns[at].pattern})" for at, _ in self._read), re.ASCII)
        has_commas = self.delimiter == ","
        self._is_free = [name in FREE_TEXT or (has_commas and bool(LISTS.fullmatch(name))) for name in self.names]

    def split(self, text: str) -> list[str]:
        return text.split(self.delimiter)

    def fits(self, fields: Sequence[str]) -> bool:
        """Check all columns with one pattern. This fast path accepts no padded fields."""
        return len(fields) == len(self.names) and bool(self._all_read.fullmatch("\n".join(self._pick_read(fields))))

    def rows(self, text: str) -> list[list[str]]:
        """The ways to read the text as one whole row: none, one, or two that differ in something that matters."""
        fields = self.split(text)
        if len(fields) < len(self.names):
            return []
        if '"' in text and len(self.delimiter) == 1 and self.fits(unquoted := quoted_cells(text, self.delimiter)):
            return [unquoted]
        reached = self._reach(fields)
        if len(fields) not in reached[-1]:
            return []
        early, late = (self._walk_back(fields, reached, pick) for pick in (0, -1))
        is_same = all(early[at] == late[at] for at, _ in self._read if self._patterns[at] is not TRES)
        return [late] if is_same else [early, late]

    def opens_a_row(self, line: str) -> bool:
        """Whether the text is a valid start of a row, up to a field that may hold a line break."""
        fields = self.split(line)
        if line.count('"') % 2 and len(self.delimiter) == 1 and (cells := quoted_cells(f'{line}"', self.delimiter)):
            # A spreadsheet has quoted the cell that goes on in the next line, and perhaps some before it.
            return self._opens(cells) or self._opens(fields)
        return self._opens(fields)

    def _opens(self, fields: Sequence[str]) -> bool:
        return any(is_free and starts for is_free, starts in zip(self._is_free, self._reach(fields), strict=False))

    def is_scrap(self, text: str) -> bool:
        """Whether the line can only continue a free-text field of the row before or after it."""
        fields = self.split(text)
        if not (self._is_free[0] or self._is_free[-1]):
            return False
        ids = [fields[at] for at, name in enumerate(self.names[: len(fields)]) if name.startswith("jobid")]
        return len(fields) == 1 or not (any(map(JOB_ID.fullmatch, ids)) or any(map(_DATA.match, fields)))

    def fault(self, text: str) -> str:
        fields = self.split(text.partition("\n")[0])
        if len(fields) == len(self.names):
            for index, matches in self._read:
                if not matches(fields[index].strip()):
                    return f"{self.titles[index]} is {quoted(fields[index])}, which is not {READ[self.names[index]][1]}"
        cause = "is cut short" if len(fields) < len(self.names) else "does not fit the header"
        return f"the row {cause}: the header has {len(self.names)} fields, and it has {len(fields)}"

    def _reach(self, fields: Sequence[str]) -> list[dict[int, list[int]]]:
        """For each column, the field indexes at which it can start, each with those of the column before it."""
        reached: list[dict[int, list[int]]] = [{0: []}]
        for column, pattern in enumerate(self._patterns):
            starts, ends = sorted(at for at in reached[-1] if at < len(fields)), dict[int, list[int]]()
            if self._is_free[column] and starts:
                for end in range(starts[0] + 1, len(fields) + 1):
                    ends[end] = [starts[0], starts[bisect_left(starts, end) - 1]]
            else:
                for start in starts:
                    if pattern.fullmatch(fields[start].strip(" \t")):
                        for end in range(start + 1, self._list_end(fields, start, pattern) + 1):
                            ends.setdefault(end, []).append(start)
            reached.append(ends)
        return reached

    def _list_end(self, fields: Sequence[str], start: int, pattern: re.Pattern[str]) -> int:
        """Where a TRES list ends in a comma-separated row: it goes on until a resource is repeated."""
        end, seen = start, set()
        while pattern is TRES and self.delimiter == "," and end < min(len(fields), start + 100):
            resource, sign, _ = fields[end].partition("=")
            if not sign or resource in seen:
                break
            seen.add(resource)
            end += 1
        return max(end, start + 1)

    def _walk_back(self, fields: Sequence[str], reached: list[dict[int, list[int]]], pick: int) -> list[str]:
        row, end = [], len(fields)
        for ends in reversed(reached[1:]):
            start = ends[end][pick]
            row.append(self.delimiter.join(fields[start:end]))
            end = start
        return row[::-1]
