"""The fraction of a GPU that a slice or partition is, from its name."""

import re

MIG_PROFILE = re.compile(r"(?<!\d)(?:([1-7])c\.)?([1-7])g[._-]?(\d{1,3})gb", re.IGNORECASE)
AMD_PARTITION = re.compile(r"([sdtqc]px)_nps\d")
# Most cards have seven units of compute. These profiles are of the A30 and the RTX PRO 6000, which have four.
_OF_FOUR = {(1, 6), (2, 12), (4, 24), (1, 24), (2, 48), (4, 96)}
_HAS_TWO = re.compile(r"pro[ _-]?(?:4500|5000)", re.IGNORECASE)


def mig_part(name: str, model: str = "") -> float | None:
    """A slice's share of its card's compute, so that all slices of a card add up to one at most. None for no slice."""
    if not (profile := MIG_PROFILE.search(name)):
        return None
    units, gigabytes = int(profile[2]), int(profile[3])
    of = 2 if _HAS_TWO.search(f"{model} {name}") else 4 if (units, gigabytes) in _OF_FOUR else 7
    return min(1, int(profile[1] or units) / of)


def amd_partitions(mode: str, model: str = "") -> int:
    """How many partitions a mode such as `cpx_nps4` makes of a card. CPX makes one for each compute die."""
    if not (found := AMD_PARTITION.fullmatch(mode)):
        return 1
    dies = 6 if "mi300a" in model.lower() else 4 if "mi308" in model.lower() else 8
    return {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": dies}[found[1]]
