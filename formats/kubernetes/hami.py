"""The annotations in which HAMi lists a node's cards, and the part of each that a pod is given."""

import re
from typing import NamedTuple

from formats.documents import parse_json
from formats.fields import Fields, mappings, scalar

MEMORY = "nvidia.com/gpumem"
"""HAMi's resource for a MiB of a card's memory."""
_REGISTER = "hami.io/node-nvidia-register"
_ALLOCATED = "hami.io/vgpu-devices-allocated"
# Older versions write UUID,SHARES,MIB,CORES,… for each card, and newer ones JSON.
_CARD = re.compile(r"(?:^|:)[^,:]+,\d{1,9},(\d{1,9}),")
_GIVEN = re.compile(r",(\d{1,9}),(\d{1,3}):")


class HamiShare(NamedTuple):
    memory_mib: int
    cores_percent: int


def cards_mib(annotations: Fields) -> list[int]:
    """The memory of each of a node's cards, or 0 where it is not told."""
    register = scalar(annotations, _REGISTER)
    if register.startswith("["):
        sizes = [scalar(card, "devmem") for card in mappings({_REGISTER: parse_json(register, 0)[0]}, _REGISTER)]
    else:
        sizes = _CARD.findall(register)
    return [int(size) if re.fullmatch(r"[0-9]{1,9}", size) else 0 for size in sizes]


def given_to_pod(annotations: Fields) -> tuple[HamiShare, ...]:
    return tuple(HamiShare(int(mib), int(cores)) for mib, cores in _GIVEN.findall(str(annotations.get(_ALLOCATED, ""))))
