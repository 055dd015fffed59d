"""Slurm's node states in every spelling (`idle`, `drng*`, `MIXED+DRAIN`, `down~`), reduced to a health."""

import re
from dataclasses import dataclass

from formats.errors import UnreadableFile, quoted
from launchers.inventory import Health

# From best to worst. Nodes that power saving has switched off are healthy: Slurm wakes them for a job.
WORDS = {
    Health.HEALTHY: """
        idle allocated alloc mixed mix completing comp reserved resv planned plnd blocked block perfctrs npc
        cloud external ext dynamic dynamic_norm dynamic_future resume resm undrain
        power power_down pow_dn powering_down powring_dn powered_down powered_dn power_down_force
        power_up pow_up powering_up reboot boot reboot_requested reboot_canceled cancel_reboot canc_r
    """,
    Health.DRAINING: "drain drained draining drng fail failing failg maint maintenance power_drain power_down_asap",
    Health.DOWN: """
        down not_responding no_respond error err future futr unknown unk inval invalid invalid_reg reboot_issued
    """,
}
HEALTH_OF_WORD = {word: health for health, words in WORDS.items() for word in words.split()}
SUFFIXES = "*~#!%$@^-"
WORD_OF_SUFFIX = {"*": "not_responding", "$": "maintenance", "^": "reboot_issued"}
SHORTEST_ABBREVIATION = 3


@dataclass(frozen=True, slots=True)
class SlurmNodeState:
    health: Health
    cause: str
    """The words that make the node unavailable."""
    unknown_flags: tuple[str, ...]


def parse_state(state: str) -> SlurmNodeState:
    healths = {word: _health(word) for word in _words(state)}
    known = {word: health for word, health in healths.items() if health}
    if not known:
        raise UnreadableFile(f"{quoted(state)} is not a Slurm node state" if state else "the state is missing")
    return SlurmNodeState(
        health=max(known.values(), key=list(WORDS).index),
        cause=", ".join(word.replace("_", " ") for word, health in known.items() if health is not Health.HEALTHY),
        unknown_flags=tuple(word for word in healths if word not in known),
    )


def is_state(text: str) -> bool:
    words = _words(text)
    return bool(text.strip(SUFFIXES + "+, ")) and all(word in HEALTH_OF_WORD for word in words)


def _words(state: str) -> list[str]:
    words = [word for part in re.split(r"[+,\s]+", state.lower()) if (word := part.rstrip(SUFFIXES))]
    return words + [word for suffix, word in WORD_OF_SUFFIX.items() if suffix in state]


def _health(word: str) -> Health | None:
    if word in HEALTH_OF_WORD or len(word) < SHORTEST_ABBREVIATION:
        return HEALTH_OF_WORD.get(word)
    # A narrow sinfo column cuts words short. That does no harm while all completions mean the same.
    meanings = {health for known, health in HEALTH_OF_WORD.items() if known.startswith(word)}
    return meanings.pop() if len(meanings) == 1 else None
