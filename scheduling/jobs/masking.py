"""Masking values in what a job has printed."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, product

HIDDEN = "[hidden]"
"""It stands for a value that is not shown."""
_SWITCHES = ("true", "false", "none", "null")
_ATTEMPT_TOKEN = r"(tranche_attempt\.[\w.-]+)"
_SHORTEST_PART = 4
_LINE_OF_A_REPLICA = re.compile(r"^(\[[\w ]+\] )(.*)", re.MULTILINE)

Span = tuple[int, int]


def without_values(text: str, values: Mapping[str, str]) -> str:
    """The text without attempt tokens and the values of these variables."""
    patterns = [_pattern(name, line) for name, line in _lines(values) if line in text]
    found = (each for pattern in (_ATTEMPT_TOKEN, *patterns) for each in re.finditer(pattern, text))
    return _masked(text, (each.span(1) for each in found))


def without_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """The text has the tail of each replica's growing log, which may begin or end in the middle of a secret."""
    text, spans = without_values(text, secrets), list[Span]()
    for (start, end), (_, line) in product([(0, len(text)), *_tails_of_replicas(text)], _lines(secrets)):
        spans += [(start + first, start + last) for first, last in _cut_off(text[start:end], line)]
    return _masked(text, spans)


def _tails_of_replicas(text: str) -> Iterator[Span]:
    for _, group in groupby(_LINE_OF_A_REPLICA.finditer(text), lambda line: line[1]):
        lines = list(group)
        yield lines[0].start(2), lines[-1].end(2)


def _lines(values: Mapping[str, str]) -> set[tuple[str, str]]:
    """Each line of a value is looked for by itself."""
    return {(name, line.strip()) for name, value in values.items() for line in value.splitlines() if line.strip()}


def _pattern(name: str, value: str) -> str:
    """Where a value counts as printed. Masking every `1` or `true` would garble the output, and give the value away."""
    if len(value) >= 8:
        return f"({re.escape(value)})"
    before = r"(?<![^\W_])" if len(value) >= 4 and value.lower() not in _SWITCHES else rf"{re.escape(name)}\W{{1,6}}"
    return rf"{before}({re.escape(value)})(?![^\W_])"


def _cut_off(text: str, value: str) -> Iterator[Span]:
    for found in re.finditer(f"(?={re.escape(text[:_SHORTEST_PART])})", value) if text[_SHORTEST_PART - 1 :] else ():
        if text.startswith(value[found.start() :]):
            yield 0, len(value) - found.start()
    for found in re.finditer(f"(?={re.escape(value[:_SHORTEST_PART])})", tail := text[-len(value) :]):
        if value.startswith(tail[found.start() :]):
            yield len(text) - len(tail) + found.start(), len(text)


def _masked(text: str, spans: Iterable[Span]) -> str:
    """Spans that overlap become one placeholder."""
    parts, shown_from = [], 0
    for start, end in sorted(spans):
        if start >= shown_from:
            parts.append(text[shown_from:start])
        shown_from = max(shown_from, end)
    return HIDDEN.join([*parts, text[shown_from:]])
