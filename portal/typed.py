"""A job's sizes and command, as people type them into a form, a flag or a file."""

import re
import shlex
from decimal import Decimal

from budgets.errors import Refusal

_SIZE = re.compile(r"(\d{1,9}(?:\.\d{1,12})?) ?([kmgt])(?:i?b?)", re.ASCII)
_MIB = {unit: Decimal(1024) ** power for power, unit in enumerate("kmgt", -1)}
_CPUS = re.compile(r"(\d{1,9}(?:\.\d{1,3})?) ?(m?)", re.ASCII)
_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>"}
_CONTINUATION = re.compile(r"\\[ \t]*\r?\n")


def parse_memory(text: str) -> int:
    """MiB from `64G`, `1.5 TB` or `512Mi`. As in Slurm, every unit is a power of 1,024."""
    if text.strip() == "0":
        return 0
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise Refusal(f"“{text.strip()[:40]}” is not a size. Give a unit, like 512M or 64G.")
    return round(Decimal(match[1]) * _MIB[match[2]])


def typed_memory(memory_mib: int) -> str:
    return f"{memory_mib}M" if memory_mib % 1024 else f"{memory_mib // 1024}G"


def parse_cpus(text: str) -> int:
    """Thousandths from `8`, `0.5` or `500m`."""
    if not (match := _CPUS.fullmatch(text.strip())):
        raise Refusal(f"“{text.strip()[:40]}” is not a number of CPUs, like 8, 0.5 or 500m.")
    return round(Decimal(match[1]) * (1 if match[2] else 1000))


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
