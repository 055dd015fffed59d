"""Slurm's host ranges, such as `n[01-04,07],rack[1-2]-gpu[1-8]`."""

import re
from itertools import product
from math import prod

from formats.errors import UnreadableFile, quoted
from formats.limits import MAX_NAME_CHARS, MAX_NODES

PATTERN = r"(?:[\w.-]|\[[\d,-]++\])++"
HOSTLIST = re.compile(rf"{PATTERN}(?:,{PATTERN})*+", re.ASCII)
SPAN = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")


def expand_hostlist(hostlist: str) -> list[str]:
    if not HOSTLIST.fullmatch(hostlist):
        raise UnreadableFile(f"the host list {quoted(hostlist)} is malformed or cut short")
    names: list[str] = []
    for pattern in re.findall(PATTERN, hostlist):
        pieces = re.split(r"[\[\]]", pattern)
        texts, brackets = pieces[::2], [[_span(span) for span in piece.split(",")] for piece in pieces[1::2]]
        # Both sizes are known before anything is expanded.
        if sum(map(len, texts)) + len(brackets) > MAX_NAME_CHARS:
            raise UnreadableFile(f"{quoted(pattern)} is longer than a host name can be")
        if len(names) + prod(sum(len(numbers) for numbers, _ in spans) for spans in brackets) > MAX_NODES:
            raise UnreadableFile(f"the host list {quoted(hostlist)} has more than {MAX_NODES:,} nodes")
        choices = [[f"{number:0{width}}" for numbers, width in spans for number in numbers] for spans in brackets]
        template = "{}".join(texts)
        names.extend(template.format(*chosen) for chosen in product(*choices))
    return names


def _span(span: str) -> tuple[range, int]:
    """The numbers, and the width to which they are padded."""
    match = SPAN.fullmatch(span)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise UnreadableFile(f"{quoted(span)} is not a rising range of host numbers")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])
