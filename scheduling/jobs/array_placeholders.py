"""`{NAME}` in the name and the command of an array, among the braces that belong to the command itself.

`${NAME}` is a shell's, and is never filled in. `{=NAME}` stands for the text `{NAME}`.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

from budgets.errors import Refusal

INDEX = "index"
_PLACEHOLDER = re.compile(r"(?<!\$)\{(=?)([\w -]+)\}")
_LOOKS_LIKE_ONE = re.compile(r"(?<![${])\{( ?[A-Za-z_][\w-]{0,99} ?)\}")
_USE = re.compile(r"(?:\{(?=\w+\})|\$\{?)(\w+)")
_MOST_CHECKED = 20


def names_in(text: str) -> list[str]:
    return [name for is_escaped, name in _PLACEHOLDER.findall(text) if not is_escaped]


def fill(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: f"{{{found[2]}}}" if found[1] else values.get(found[2], found[0]), text)


def check(texts: Mapping[str, str], swept: Collection[str]) -> None:
    """Refuse what is most likely a mistyped placeholder: one close to a name, or any while a swept name is unused.

    The texts are given by the names of their fields.
    """
    known = {name.lower(): name for name in (INDEX, *swept)}
    used = {name for text in texts.values() for name in _USE.findall(text)}
    unused = [name for name in swept if name not in used]
    for field, text in texts.items():
        for name in _unfilled([text], {INDEX, *swept}):
            close = [known[each] for each in get_close_matches(name.strip().lower(), known, 1, 0.75)]
            if meant := close or unused:
                raise Refusal(
                    f"Nothing fills in {{{name}}}. Did you mean {{{meant[0]}}}? "
                    f"If the braces are meant as they are, write {{={name}}}.",
                    field=field,
                )


def warnings(command: Sequence[str], others: Iterable[str], filled: Collection[str]) -> list[str]:
    """For what looks like a placeholder and stays as it is. A word with spaces is a script, with braces of its own."""
    arguments = [word for word in command if " " not in word]
    stay = [f"{{{name}}} is passed on as it is, because it is not swept." for name in _unfilled(arguments, filled)[:3]]
    if elsewhere := [name for text in others for name in names_in(text) if name in filled]:
        stay.append(f"{{{elsewhere[0]}}} is filled in only in the name and the command, and stays as it is elsewhere.")
    return stay


def _unfilled(texts: Iterable[str], filled: Collection[str]) -> list[str]:
    found = dict.fromkeys(name for text in texts for name in _LOOKS_LIKE_ONE.findall(text))
    return [name for name in found if name not in filled][:_MOST_CHECKED]
