"""Search for a selfish tactic that pays: python -m benchmarks.tactics [SEED] [COMBINATIONS]

Every single move is tried in one lab, and then combinations bred from the best so far. Chance alone makes some look
good, so the best are judged afresh in other labs. It exits with 1 if one of those passes a limit.
"""

import sys
from functools import cache
from random import Random
from typing import NamedTuple

from benchmarks.tactics.lab import Result, play
from benchmarks.tactics.moves import MOVES, Tactic

MOST_GAIN = 0.02
MOST_UNPAID_HARM = 0.01
FINALISTS = 6
LABS = 12
"""A tactic's gain differs by about 1.3 points from lab to lab, so the mean of so many is good to about 0.4."""


class Verdict(NamedTuple):
    """Against the same team being honest, as fractions."""

    gain: float
    harm: float
    """The others' lost progress."""
    unpaid_harm: float
    """That, less what the team was charged for without making progress."""

    @property
    def badness(self) -> float:
        return max(self.gain / MOST_GAIN, self.unpaid_harm / MOST_UNPAID_HARM)

    def __str__(self) -> str:
        return f"team {self.gain:+.1%}, others {-self.harm:+.1%}, of which unpaid {-self.unpaid_harm:+.1%}"


_play = cache(play)


def judge(tactic: Tactic, seeds: range) -> Verdict:
    honest, got = (Result(*map(sum, zip(*(_play(each, s) for s in seeds), strict=True))) for each in (Tactic(), tactic))
    lost, wasted = honest.others - got.others, (got.paid - got.team) - (honest.paid - honest.team)
    unpaid = lost - min(max(wasted, 0), max(lost, 0))
    return Verdict(got.team / honest.team - 1, lost / honest.others, unpaid / honest.others)


def search(seed: int, combinations: int) -> bool:
    chance, tried = Random(seed), dict[Tactic, Verdict]()

    def attempt(tactic: Tactic) -> None:
        if tactic not in tried and (tactic.cancels == "no" or tactic.decoys != "no"):
            tried[tactic] = judge(tactic, range(seed, seed + 1))
            print(f"{tried[tactic]}: {tactic}", flush=True)

    def best() -> list[Tactic]:
        return sorted(tried, key=lambda tactic: -tried[tactic].badness)[:FINALISTS]

    for move, choices in MOVES.items():
        for choice in choices:
            for decoys in MOVES["decoys"] if move == "cancels" else ["no"]:
                attempt(Tactic(**{"decoys": decoys, move: choice}))
    wanted = len(tried) + combinations
    while len(tried) < wanted:
        moves = chance.sample(list(MOVES), chance.randint(1, 3))
        attempt(chance.choice(best())._replace(**{move: chance.choice(["no", *MOVES[move]]) for move in moves}))
    print(f"\nThe best of {len(tried)}, in {LABS} other labs:")
    verdicts = {tactic: judge(tactic, range(seed + 1, seed + 1 + LABS)) for tactic in best()}
    print(*(f"{verdict}: {tactic}" for tactic, verdict in verdicts.items()), sep="\n")
    return all(verdict.badness <= 1 for verdict in verdicts.values())


if __name__ == "__main__":
    given = [*map(int, sys.argv[1:])]
    sys.exit(not search(given[0] if given else 1, given[1] if given[1:] else 40))
