"""GPUs, CPU and memory packed into one integer, so that adding or comparing all three is one operation."""

from collections.abc import Iterable
from itertools import accumulate

Resources = int

_WIDTH = 56
_BIAS = 1 << (_WIDTH - 1)
_FIELD = (1 << _WIDTH) - 1
_SIGNS = _BIAS | _BIAS << _WIDTH | _BIAS << 2 * _WIDTH

LARGEST_REQUEST = 1 << 36
UNLIMITED = 1 << 52


def resources_of(gpus: int, cpu_millis: int = 0, memory_mib: int = 0) -> Resources:
    return gpus + (cpu_millis << _WIDTH) + (memory_mib << 2 * _WIDTH)


def is_enough(room: Resources) -> bool:
    """Whether none of the three is negative."""
    return (room + _SIGNS) & _SIGNS == _SIGNS


def gpus_in(room: Resources) -> int:
    return ((room + _BIAS) & _FIELD) - _BIAS


def replicas_in(room: Resources, need: Resources, at_most: int) -> int:
    count = 0
    room += _SIGNS - need
    while count < at_most and room & _SIGNS == _SIGNS:
        count += 1
        room -= need
    return count


def reaches(counts: Iterable[int], wanted: int) -> bool:
    """Whether they add up to so many. It reads no more of them than it must."""
    return any(total >= wanted for total in accumulate(counts))


def least(rooms: list[Resources]) -> Resources:
    """The smallest of each of the three."""
    if len(rooms) == 1:
        return rooms[0]
    shifts = (0, _WIDTH, 2 * _WIDTH)
    return resources_of(*(min((room + _SIGNS) >> shift & _FIELD for room in rooms) - _BIAS for shift in shifts))
