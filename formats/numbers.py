"""The one parser of numbers as people and spreadsheets write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`, `1.2E3`.

Only a number such as `1.500` or `1,500` has two readings. It is never guessed: a decimal mark settles it, which the
caller knows, or takes from the other numbers of its column.
"""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from formats.errors import UnreadableFile, quoted

MAX_CHARS = 100
_OTHER = {".": ",", ",": "."}
_PLAIN_SIGNS = str.maketrans("．，−–’\xa0\u202f\u2009", ".,--'   ")
_NUMBER = re.compile(r"([+-]?) ?([\d.,](?:[\d.,' ]{0,40}[\d.,])?)(e[+-]?\d{1,3})? ?(.*)", re.ASCII)
_WRITTEN_WITH = {
    mark: re.compile(rf"(?=.*\d)(?:[1-9]\d{{0,2}}([{other}' ])\d{{3}}(?:\1\d{{3}})*|\d*)(?:[{mark}]\d*)?", re.ASCII)
    for mark, other in _OTHER.items()
}


class NotANumber(UnreadableFile):
    def __init__(self, text: str) -> None:
        super().__init__(f"{quoted(text)} is not a number")


class AmbiguousNumber(NotANumber):
    def __init__(self, text: str, readings: Iterable[Decimal]) -> None:
        self.small, self.large = (f"{number.normalize():f}" for number in sorted(readings, key=abs))
        UnreadableFile.__init__(self, f"{quoted(text)} can mean {self.large} or {self.small}")


def parse_with_unit(text: str, decimal_mark: str = "", *, insist: bool = False) -> tuple[Decimal, str]:
    """The number, and what follows it in lower case. With `insist`, one that has the other decimal mark is refused."""
    if not (parts := _parts(text)):
        raise NotANumber(text)
    sign, digits, exponent, unit = parts
    marks = _possible_marks(digits, exponent)
    if decimal_mark in marks:
        marks = [decimal_mark]
    elif insist or not marks:
        raise NotANumber(text)
    readings = {Decimal(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent) for mark in marks}
    if len(readings) > 1:
        raise AmbiguousNumber(text, readings)
    return readings.pop(), unit


def parse_number(text: str, decimal_mark: str = "", *, insist: bool = False) -> Decimal:
    number, unit = parse_with_unit(text, decimal_mark, insist=insist)
    if unit:
        raise NotANumber(text)
    return number


def parse_whole(text: str, decimal_mark: str = "", *, insist: bool = False) -> int:
    """Without a decimal mark, `1.024` is 1024, its only whole reading; `8.000` has two."""
    try:
        number = parse_number(text, decimal_mark, insist=insist)
    except AmbiguousNumber as doubt:
        if "." not in doubt.small:
            raise
        number = parse_number(text, "," if "." in text else ".")
    if number != number.to_integral_value():
        raise NotANumber(text)
    return int(number)


def parse_typed(text: str) -> tuple[Decimal, str]:
    """A number and its unit in a field or a flag, where the point marks decimals and there is no exponent.

    `12.000` is queried, unless a unit such as `k` or `%` makes thousands unlikely.
    """
    number, unit = parse_with_unit(text, ".", insist=True)
    if re.search(r"[\d.]e[+-]?\d", text, re.IGNORECASE):
        raise NotANumber(text)
    if re.match(r"\D*\d+\.", text) and (not unit or unit.startswith(("gpu", "h"))):
        return parse_with_unit(text)
    return number, unit


def decimal_mark_of(column: Iterable[str], delimiter: str) -> str:
    """The decimal mark that a column's numbers use. Empty if they do not show it, or disagree."""
    marks = {parts[1:3]: _possible_marks(*parts[1:3]) for text in column if (parts := _parts(text))}
    certain = {found[0] for found in marks.values() if len(found) == 1}
    if certain:
        return certain.pop() if len(certain) == 1 else ""
    digits = [each for (each, _), found in marks.items() if found]
    doubtful = [each for each in digits if not each.isdigit() and each[-4] in _OTHER]
    signs = {each[-4] for each in doubtful}
    # A column that pads twelve to three decimals would pad all, so beside 500, 12.000 is twelve thousand.
    has_plain_hundreds = any(each.isdigit() and 0 < int(each) < 1000 for each in digits)
    is_grouped = has_plain_hundreds and any(each.endswith("000") for each in doubtful)
    # Where the comma marks decimals, a spreadsheet does not separate its cells with commas.
    if len(signs) == 1 and (is_grouped or signs == {delimiter}):
        return _OTHER[signs.pop()]
    return ""


def _parts(text: str) -> tuple[str, ...] | None:
    """Sign, digits, exponent and unit. Full-width digits count as plain ones, but 10² is not 102."""
    if len(text) > MAX_CHARS:
        return None
    if not text.isascii():
        text = "".join(str(unicodedata.decimal(each, each)) for each in text).translate(_PLAIN_SIGNS)
    return found.groups("") if (found := _NUMBER.fullmatch(text.strip().lower())) else None


def _possible_marks(digits: str, exponent: str) -> list[str]:
    """Before an exponent, nobody groups thousands: `1.200E+03` is 1200."""
    marks = [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(digits)]
    return [mark for mark in marks if not (exponent and _OTHER[mark] in digits)]
