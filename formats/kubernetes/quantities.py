"""Kubernetes quantities, such as `63500m`, `1.5Ti` and `129e6`."""

import re
from fractions import Fraction

from formats.errors import UnreadableFile, quoted
from formats.fields import Fields, scalar

MULTIPLIERS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
QUANTITY = re.compile(r"(\+?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|([a-zA-Z]{0,2}))", re.ASCII)


def quantity(resources: Fields, name: str) -> Fraction | None:
    if not (text := scalar(resources, name)):
        return None
    match = QUANTITY.fullmatch(text)
    if not match or (match[3] or "") not in MULTIPLIERS:
        raise UnreadableFile(f"{quoted(name)} is {quoted(text)}, which is not a quantity of zero or more")
    return Fraction(match[1]) * (Fraction(10) ** int(match[2]) if match[2] else MULTIPLIERS[match[3]])


def whole_quantity(resources: Fields, name: str) -> int:
    amount = quantity(resources, name) or Fraction(0)
    if amount.denominator != 1:
        raise UnreadableFile(f"{quoted(name)} is {quoted(scalar(resources, name))}, which is not a whole number")
    return int(amount)
