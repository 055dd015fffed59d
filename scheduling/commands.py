"""A job's command is a list of words that no shell reads, so what only a shell would understand is refused."""

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from budgets.errors import Refusal

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}
_BUILTINS = {"cd", "source", ".", "export", "set", "unset", "ulimit", "module", "for", "while", "if"}
_OPERATORS = {"&&", "||", "|", "&", ">", ">>", "<", "2>", "2>&1", "&>"}
_PIECE = re.compile(
    r"""(?P<gap>(?:\s|\\[ \t]*\n)+)|(?P<literal>'[^']*'|\\.)|(?P<quoted>"(?:[^"\\]|\\.)*")|[^\s'"\\]+|.""", re.DOTALL
)
_CONTINUATION = re.compile(r"\\[ \t]*\n")
_EXPANSION = re.compile(r"\$[\w{(]\w*|`")
_SYNTAX = re.compile(r"[;&|<>]+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_WAY_OUT = "Write bash -c '…' to run it in one"


def split(text: str) -> list[str]:
    """The words of a typed command, quoted as in a shell. A line that begins with a dash continues the one before."""
    text, pieces = text.replace("\r\n", "\n").strip(), []
    starts_word, is_option, is_for_a_shell = True, False, False
    for found in _PIECE.finditer(text):
        piece = found[0]
        if found["gap"]:
            if "\n" in _CONTINUATION.sub("", piece) and not text.startswith("-", found.end()):
                raise Refusal(f"No shell runs the command, and it has a second line. {_WAY_OUT}.")
            piece, is_option = " ", False
        elif found["quoted"]:
            if not is_for_a_shell:
                _refuse(_EXPANSION.search(re.sub(r"\\.", "", piece)))
            # shlex keeps the backslash before these, and a shell does not.
            piece = re.sub(r"(?s)\\(.)", lambda pair: {"\n": "", "$": "$", "`": "`"}.get(pair[1], pair[0]), piece)
        elif not found["literal"]:
            _refuse(_SYNTAX.search(piece) or _EXPANSION.search(piece))
            _refuse(re.match(r"#|~(?=/|$)", piece) if starts_word else None)
            # In --files=*.tar a shell would find no file either, and pass the star on.
            _refuse(None if is_option else re.search(r"\*", piece.partition("=")[0]))
            is_option |= "=" in piece
            is_for_a_shell |= PurePosixPath(piece).name in _SHELLS
        pieces.append(piece)
        starts_word = bool(found["gap"])
    try:
        words = shlex.split("".join(pieces))
    except ValueError as error:
        raise Refusal(f"{error} in the command.") from None
    check(words)
    return words


def _refuse(syntax: re.Match[str] | None) -> None:
    if syntax:
        raise Refusal(
            f"No shell runs the command, and only a shell understands “{syntax[0][:40]}”. "
            f"{_WAY_OUT}, or put that word in single quotes to pass it on as it is."
        )


def check(words: Sequence[str]) -> None:
    """Refuse a command whose first word cannot be a program."""
    program = words[0] if words else ""
    if _ASSIGNMENT.match(program):
        name = program.partition("=")[0][:60]
        raise Refusal(f"No shell runs the command. Set {name} in the job's environment.", field="command")
    is_line = " " in program and not program.startswith(("/", "./"))
    if is_line or program in _BUILTINS or _SYNTAX.search(program) or "\n" in program:
        raise Refusal(f"No shell runs the command, and “{program[:60]}” is not a program. {_WAY_OUT}.", field="command")


def warnings(words: Sequence[str]) -> list[str]:
    """An operator that is a word by itself was quoted on its way here, and may be meant for the program."""
    operator = next((word for word in words if word in _OPERATORS), None)
    return [f"No shell runs the command, so “{operator}” is passed to the program. {_WAY_OUT}."] if operator else []
