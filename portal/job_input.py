"""A job's sizes and command, as people type them into a form, a flag or a file."""

import re
import shlex
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import ceil
from pathlib import PurePosixPath

from budgets.errors import Refusal
from budgets.units import parse_duration
from formats.numbers import NotANumber, parse_whole, parse_with_unit
from scheduling.jobs import shell_syntax

_LARGEST = 10**9
_MIB = {unit: Decimal(1024) ** power for power, unit in enumerate("kmgt", -1)}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}
_PIECE = re.compile(
    r"""(?P<gap>(?:\s|\\[ \t]*\n)+)|(?P<literal>'[^']*'|\\.)|(?P<quoted>"(?:[^"\\]|\\.)*")|[^\s'"\\]+|.""", re.DOTALL
)
_CONTINUATION = re.compile(r"\\[ \t]*\n")
_EXPANSION = re.compile(r"\$[\w{(]\w*|`")


def parse_number(text: str) -> int:
    try:
        return parse_whole(text.strip().lower(), ".", insist=True)
    except NotANumber:
        raise Refusal(f"“{text.strip()[:40]}” is not a whole number.") from None


def parse_memory(text: str) -> int:
    """MiB from `64G`, `1.5 TB` or `512Mi`. As in Slurm, every unit is a power of 1,024."""
    if text.strip() == "0":
        return 0
    size, unit = _size(text, "([kmgt])i?b?", "a size. Give a unit, like 512M or 64G")
    return ceil(size * _MIB[unit])


def typed_memory(memory_mib: int) -> str:
    return f"{memory_mib}M" if memory_mib % 1024 else f"{memory_mib // 1024}G"


def parse_cpus(text: str) -> int:
    """Thousandths from `8`, `0.5` or `500m`."""
    cpus, unit = _size(text, "(m?)", "a number of CPUs, like 8, 0.5 or 500m")
    return ceil(cpus * (1 if unit else 1000))


def typed_cpus(cpu_millis: int) -> str:
    return f"{cpu_millis}m" if cpu_millis % 1000 else str(cpu_millis // 1000)


def _size(text: str, units: str, wanted: str) -> tuple[Decimal, str]:
    """The number, and the first group of the pattern that its unit matches."""
    with suppress(NotANumber):
        number, unit = parse_with_unit(text, ".", insist=True)
        if 0 <= number < _LARGEST and (found := re.fullmatch(units, unit)):
            return number, found[1]
    raise Refusal(f"“{text.strip()[:40]}” is not {wanted}.")


def parse_time(text: str) -> str:
    """From `+2h`, or from `2027-01-31 08:00` in this machine's zone unless it has an offset. For the API."""
    try:
        if (text := text.strip()).startswith("+"):
            return (datetime.now(UTC) + timedelta(seconds=parse_duration(text[1:]))).isoformat(timespec="seconds")
        return datetime.fromisoformat(text).astimezone().isoformat(timespec="seconds")
    except (ValueError, OverflowError):
        raise Refusal(f"“{text[:40]}” is not a time like 2027-01-31 08:00, or a delay like +2h.") from None


def parse_command(text: str) -> list[str]:
    """The words of a typed command, quoted as in a shell. A line that begins with a dash continues the one before."""
    text, pieces = text.replace("\r\n", "\n").strip(), []
    starts_word, is_option, is_for_a_shell = True, False, False
    for found in _PIECE.finditer(text):
        piece = found[0]
        if found["gap"]:
            if "\n" in _CONTINUATION.sub("", piece) and not text.startswith("-", found.end()):
                raise Refusal(f"No shell runs the command, and it has a second line. {shell_syntax.WAY_OUT}.")
            piece, is_option = " ", False
        elif found["quoted"]:
            if not is_for_a_shell:
                _refuse_for_a_shell(_EXPANSION.search(re.sub(r"\\.", "", piece)))
            # shlex keeps the backslash before these, and a shell does not.
            piece = re.sub(r"(?s)\\(.)", lambda pair: {"\n": "", "$": "$", "`": "`"}.get(pair[1], pair[0]), piece)
        elif not found["literal"]:
            _refuse_for_a_shell(shell_syntax.SYNTAX.search(piece) or _EXPANSION.search(piece))
            _refuse_for_a_shell(re.match(r"#|~(?=/|$)", piece) if starts_word else None)
            # In --files=*.tar a shell would find no file either, and pass the star on.
            _refuse_for_a_shell(None if is_option else re.search(r"\*", piece.partition("=")[0]))
            is_option |= "=" in piece
            is_for_a_shell |= PurePosixPath(piece).name in _SHELLS
        pieces.append(piece)
        starts_word = bool(found["gap"])
    try:
        words = shlex.split("".join(pieces))
    except ValueError as error:
        raise Refusal(f"{error} in the command.") from None
    shell_syntax.check(words)
    return words


def _refuse_for_a_shell(syntax: re.Match[str] | None) -> None:
    if syntax:
        raise Refusal(
            f"No shell runs the command, and only a shell understands “{syntax[0][:40]}”. "
            f"{shell_syntax.WAY_OUT}. To pass that word on as it is, put it in single quotes."
        )


def parse_pairs(lines: list[str]) -> dict[str, str]:
    parts = [line.partition("=") for line in lines]
    if wrong := [name or equals + value for name, equals, value in parts if not (name.strip() and equals)]:
        raise Refusal(f"“{wrong[0][:60]}” is not written as NAME=value.")
    if twice := [name for name, count in Counter(name.strip() for name, *_ in parts).items() if count > 1]:
        raise Refusal(f"{twice[0][:60]} is given twice.")
    return {name.strip(): value for name, _, value in parts}


def parse_sweep(lines: list[str]) -> dict[str, list[str]]:
    return {name: parse_list(values) for name, values in parse_pairs(lines).items()}


def parse_list(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
