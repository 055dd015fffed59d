"""A job's sizes and command, as people type them into a form, a flag or a file."""

import re
import shlex
from contextlib import suppress
from decimal import Decimal

from budgets.errors import Refusal
from formats.numbers import NotANumber, parse_with_unit

_LARGEST = 10**9
_MIB = {unit: Decimal(1024) ** power for power, unit in enumerate("kmgt", -1)}
_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>"}
_CONTINUATION = re.compile(r"\\[ \t]*\r?\n")


def parse_memory(text: str) -> int:
    """MiB from `64G`, `1.5 TB` or `512Mi`. As in Slurm, every unit is a power of 1,024."""
    if text.strip() == "0":
        return 0
    size, unit = _size(text, "([kmgt])i?b?", "a size. Give a unit, like 512M or 64G")
    return round(size * _MIB[unit])


def typed_memory(memory_mib: int) -> str:
    return f"{memory_mib}M" if memory_mib % 1024 else f"{memory_mib // 1024}G"


def parse_cpus(text: str) -> int:
    """Thousandths from `8`, `0.5` or `500m`."""
    cpus, unit = _size(text, "(m?)", "a number of CPUs, like 8, 0.5 or 500m")
    return round(cpus * (1 if unit else 1000))


def _size(text: str, units: str, wanted: str) -> tuple[Decimal, str]:
    """The number, and the first group of the pattern that its unit matches."""
    with suppress(NotANumber):
        number, unit = parse_with_unit(text, ".", insist=True)
        if 0 <= number < _LARGEST and (found := re.fullmatch(units, unit)):
            return number, found[1]
    raise Refusal(f"“{text.strip()[:40]}” is not {wanted}.")


def parse_command(text: str) -> list[str]:
    """Words, quoted as in a shell. No shell runs them, so what only a shell would understand is refused."""
    text = _CONTINUATION.sub(" ", text).strip()
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise Refusal(f"{error} in the command.") from None
    bare = re.sub(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", "_", text, flags=re.DOTALL)
    if _OPERATORS.intersection(bare.split()) or re.search(r"\n(?!\s*-)", bare):
        raise Refusal("No shell runs the command. For several commands, pipes or redirection, write bash -c '…'.")
    return words


def parse_pairs(lines: list[str]) -> dict[str, str]:
    parts = [line.partition("=") for line in lines]
    if wrong := [name or equals + value for name, equals, value in parts if not (name.strip() and equals)]:
        raise Refusal(f"“{wrong[0][:60]}” is not written as NAME=value.")
    return {name.strip(): value for name, _, value in parts}


def parse_sweep(lines: list[str]) -> dict[str, list[str]]:
    return {name: parse_list(values) for name, values in parse_pairs(lines).items()}


def parse_list(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
