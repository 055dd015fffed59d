import random
from statistics import fmean

import pytest

from planning.imputation import CensoredDurations
from planning.significance import HOURS, WAIT, estimate_of

HOUR = 3600


def test_lengths_are_drawn_without_the_bias_of_looking_only_at_finished_jobs():
    chance = random.Random(1)
    jobs = [(round(chance.expovariate(1 / 1000)), round(chance.expovariate(1 / 2000))) for _ in range(4000)]
    lengths = CensoredDurations((min(true, seen), true <= seen) for true, seen in jobs)
    assert fmean(true for true, seen in jobs if true <= seen) < 750
    assert fmean(lengths.draw(0, chance)[0] for _ in range(4000)) == pytest.approx(1000, rel=0.07)
    assert fmean(lengths.draw(500, chance)[0] for _ in range(4000)) == pytest.approx(1500, rel=0.07)


def test_nothing_is_claimed_beyond_the_longest_that_was_seen():
    assert CensoredDurations([(5, True), (9, False)]).draw(5, random.Random(0)) == (9, False)


@pytest.mark.parametrize(
    ("measure", "before", "after", "verdict"),
    [
        (HOURS, [100, 101, 102], [110, 111, 112], "better"),
        (HOURS, [100, 101, 102], [90, 91, 92], "worse"),
        (HOURS, [90, 100, 110], [112, 120, 128], ""),
        (HOURS, [100, 100, 100], [102, 102, 102], ""),
        (HOURS, [100, 100], [200, 200], ""),
        (WAIT, [1, 1, 1], [3, 3, 3], "worse"),
        (WAIT, [0, 0, 0], [0.1, 0.1, 0.1], ""),
    ],
)
def test_only_a_change_that_is_beyond_chance_and_large_enough_has_a_verdict(measure, before, after, verdict):
    assert estimate_of(measure, [each * HOUR for each in after], [each * HOUR for each in before]).verdict == verdict


@pytest.mark.parametrize("repeats", [3, 10])
def test_noise_is_called_a_change_about_once_in_a_hundred_times(repeats):
    chance = random.Random(repeats)

    def noise():
        return [round(chance.gauss(1000, 200) * HOUR) for _ in range(repeats)]

    assert 2 <= sum(bool(estimate_of(HOURS, noise(), noise()).verdict) for _ in range(1000)) <= 20
