"""A job's command is a list of words that no shell reads, so what only a shell would understand is refused."""

import re
from collections.abc import Sequence

from budgets.errors import Refusal

_BUILTINS = {"cd", "source", ".", "export", "set", "unset", "ulimit", "module", "for", "while", "if"}
_OPERATORS = {"&&", "||", "|", "&", ">", ">>", "<", "2>", "2>&1", "&>"}
SYNTAX = re.compile(r"[;&|<>]+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
WAY_OUT = "To run it in one, write bash -c '…'"


def check(words: Sequence[str]) -> None:
    """Refuse a command whose first word cannot be a program."""
    program = words[0] if words else ""
    if _ASSIGNMENT.match(program):
        name = program.partition("=")[0][:60]
        raise Refusal(f"No shell runs the command. Set {name} in the job's environment.", field="command")
    if program.partition(" ")[0] in _BUILTINS or SYNTAX.search(program) or "\n" in program:
        raise Refusal(f"No shell runs the command, and “{program[:60]}” is not a program. {WAY_OUT}.", field="command")


def warnings(words: Sequence[str]) -> list[str]:
    """For what was quoted on its way here, and so may be meant."""
    if words and " " in words[0] and not words[0].startswith(("/", "./")):
        return [f"No shell runs the command, so all of “{words[0][:60]}” is taken for the name of a program."]
    operator = next((word for word in words if word in _OPERATORS), None)
    return [f"No shell runs the command, so “{operator}” is passed to the program. {WAY_OUT}."] if operator else []
