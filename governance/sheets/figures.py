"""GPU-hours as spreadsheets write them. The other figures of a column settle what one alone leaves open."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from budgets.errors import Refusal
from budgets.units import gpu_seconds_of, parse_gpu_hours
from governance.sheets.grids import Cell

DECIMAL_MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
_FIGURE = re.compile(r"\+?([\d.,](?:[\d.,'’ ]{0,30}[\d.,])?)(e[+-]?\d\d?)? ?([a-z -]{0,12})", re.ASCII)
_WRITTEN_WITH = {
    mark: re.compile(rf"(?=.*\d)(?:[1-9]\d{{0,2}}([{other}'’ ])\d{{3}}(?:\1\d{{3}})*|\d*)(?:[{mark}]\d*)?", re.ASCII)
    for mark, other in _OTHER.items()
}


@dataclass(frozen=True)
class Notation:
    decimal_mark: str = ""
    """Empty if the column does not tell."""
    is_insisted_on: bool = False

    @classmethod
    def of(cls, cells: Iterable[Cell], delimiter: str) -> "Notation":
        digits = {match[1] for cell in cells if isinstance(cell, str) and (match := _figure_in(cell))}
        marks = {each: _possible_marks(each) for each in digits}
        certain = {found[0] for found in marks.values() if len(found) == 1}
        if certain:
            return cls(certain.pop() if len(certain) == 1 else "")
        doubtful = [each for each, found in marks.items() if found and not each.isdigit() and each[-4] in _OTHER]
        signs = {each[-4] for each in doubtful}
        # A column that pads twelve to three decimals would pad all, so beside 500, 12.000 is twelve thousand.
        has_plain_hundreds = any(each.isdigit() and len(each) < 4 for each in digits)
        is_grouped = has_plain_hundreds and any(each.endswith("000") for each in doubtful)
        # Where the comma marks decimals, a spreadsheet parts its cells with semicolons.
        if len(signs) == 1 and (is_grouped or (signs == {","} and delimiter != ";")):
            return cls(_OTHER[signs.pop()])
        return cls()

    def gpu_seconds(self, cell: Cell) -> int:
        if not isinstance(cell, str):
            return gpu_seconds_of(Decimal(cell))
        if re.match(r"[-−–(] ?\d", cell):
            raise Refusal("GPU-hours cannot be negative.")
        match = _figure_in(cell)
        marks = _possible_marks(match[1]) if match else []
        shown = cell if len(cell) <= 40 else f"{cell[:40]}…"
        wrong = Refusal(f"“{shown}” is not a number of GPU-hours.")
        if not match or not marks:
            raise wrong
        if self.decimal_mark in marks:
            marks = [self.decimal_mark]
        elif self.is_insisted_on:
            raise Refusal(f"“{shown}” is not written with “{self.decimal_mark}” as its decimal mark.")
        numbers = sorted({_number(match[1], mark, match[2] or "") for mark in marks})
        if len(numbers) > 1:
            small, large = (f"{number.normalize():f}" for number in numbers)
            raise Refusal(
                f"“{shown}” can mean {large} or {small}. Write it without separators, or name the decimal mark."
            )
        gpu_seconds_of(numbers[0])
        try:
            return parse_gpu_hours(f"{numbers[0]:.8f}{match[3]}")
        except Refusal:
            raise wrong from None


def _figure_in(text: str) -> re.Match[str] | None:
    """Its digits, exponent and unit. Full-width digits count as plain ones, but 10² is not 102."""
    plain = "".join(str(unicodedata.decimal(each, each)) for each in text[:100])
    return _FIGURE.fullmatch(plain.lower().replace("．", ".").replace("，", ","))


def _possible_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(digits)]


def _number(digits: str, mark: str, exponent: str) -> Decimal:
    return Decimal(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
