from random import Random

import pytest

from budgets.units import HOUR_S, format_start_range
from scheduling.analytics.start_ranges import Calibration, PastWait, StartRange, is_close, verdict_on
from scheduling.engine import Job, JobClass
from scheduling.engine.explain.backlogs import Backlog

NOW = 1000 * HOUR_S


def backlog(queued_s=0, *, job_class=JobClass.BATCH, gpus=1, waited_s=0, not_before=NOW, **ahead):
    job = Job(1, 1, 1, job_class, 1, gpus, HOUR_S, 300, NOW - waited_s, NOW - waited_s)
    return Backlog(job, not_before, 0, queued_s, **ahead)


def waits_like(like, multiples, *, every_s=HOUR_S, withdrawn_at=lambda: 1e9):
    """Real waits of these multiples of the look ahead."""
    ahead = Calibration().look_ahead(like, NOW)
    for index, multiple in enumerate(multiples):
        limit = withdrawn_at()
        yield PastWait(ahead, index * every_s, round(min(multiple, limit) * ahead.length_s), multiple <= limit)


def calibrated(*histories):
    calibration = Calibration()
    calibration.fit(wait for history in histories for wait in history)
    return calibration


def evenly(top, count=1000):
    return [top * index / count for index in range(1, count + 1)]


def test_a_range_is_the_percentiles_of_like_waits_scaled_to_the_work_ahead():
    calibration = calibrated(waits_like(backlog(900), evenly(10)))
    assert calibration.range_of(backlog(900), NOW) == pytest.approx((1200, 6000, 10_800), rel=0.01)
    assert calibration.range_of(backlog(1500), NOW) == pytest.approx((1800, 9000, 16_200), rel=0.01)


def test_jobs_that_were_withdrawn_do_not_make_waits_look_shorter():
    chance = Random(1)
    history = waits_like(backlog(900), evenly(10, 4000), withdrawn_at=lambda: chance.uniform(0, 12))
    assert calibrated(history).range_of(backlog(900), NOW) == pytest.approx((1200, 6000, 10_800), rel=0.05)


def test_a_range_has_no_end_if_many_never_started_and_there_is_none_if_most_did_not():
    some, most = (calibrated(waits_like(backlog(), evenly(10), withdrawn_at=lambda at=at: at)) for at in (7, 3))
    assert (some.range_of(backlog(), NOW).longest_s, most.range_of(backlog(), NOW)) == (None, None)
    assert some.range_of(backlog(), NOW).middle_s == pytest.approx(1500, rel=0.01)


@pytest.mark.parametrize(
    "history",
    [
        pytest.param(waits_like(backlog(900), evenly(10, 20)), id="few waits"),
        pytest.param(waits_like(backlog(900), evenly(10), every_s=1), id="one sweep"),
        pytest.param(waits_like(backlog(900), evenly(10), withdrawn_at=lambda: 0.001), id="withdrawn at once"),
        pytest.param(waits_like(backlog(90_000), evenly(10)), id="far longer queues"),
        pytest.param(waits_like(backlog(900, ranks_last=True), evenly(10)), id="projects without hours"),
    ],
)
def test_without_enough_like_waits_the_look_ahead_is_given_as_a_guess(history):
    assert calibrated(history).range_of(backlog(900), NOW) == StartRange(None, 1200, None)


def test_the_guess_for_a_job_that_has_waited_long_is_long():
    assert calibrated([]).range_of(backlog(900, waited_s=2 * HOUR_S), NOW).middle_s == 1200 + 2 * HOUR_S


def test_each_kind_of_job_has_its_own_range_and_an_unseen_kind_that_of_its_line():
    kinds = [backlog(), backlog(gpus=8), backlog(waited_s=2 * HOUR_S)]
    calibration = calibrated(*(waits_like(kind, evenly(top)) for kind, top in zip(kinds, (2, 20, 200), strict=True)))
    *own, unseen = (calibration.range_of(each, NOW).middle_s for each in (*kinds, backlog(gpus=8, waited_s=2 * HOUR_S)))
    assert own == pytest.approx([300, 3000, 30_000], rel=0.01)
    assert own[0] < unseen < own[2]


def test_the_middle_moves_smoothly_from_one_length_of_queue_to_the_next():
    calibration = calibrated(waits_like(backlog(0), evenly(2)), waits_like(backlog(900), evenly(8)))
    before, after = (calibration.range_of(backlog(queued_s), NOW).middle_s for queued_s in (299, 301))
    assert before < after < before * 1.02


def test_no_range_begins_before_a_window_or_a_back_off_ends():
    given = calibrated(waits_like(backlog(), evenly(2))).range_of(backlog(not_before=NOW + 9000), NOW)
    assert given == pytest.approx((9000, 9300, 9540), abs=1)


def test_a_free_jobs_look_ahead_follows_the_pace_of_its_projects_free_starts():
    calibration, free = Calibration(), backlog(job_class=JobClass.FREE, free_gpus_ahead=59)
    for minute in range(-7 * 24 * 60, 1):
        calibration.note_free_start(1, 1, NOW + minute * 60)
    assert calibration.look_ahead(free, NOW).length_s == pytest.approx(300 + HOUR_S, rel=0.03)
    assert calibration.look_ahead(free, NOW + 12 * HOUR_S).length_s > 4 * HOUR_S


def test_a_withdrawn_job_is_judged_only_once_its_range_has_ended():
    outcomes = [(5, True), (10, True), (91, True), (89, False), (91, False)]
    verdicts = [verdict_on(StartRange(10, 50, 90), waited_s, has_started=started) for waited_s, started in outcomes]
    assert verdicts == ["early", "within", "late", "withdrawn", "late"]
    assert [is_close(*each) for each in ((60, 960), (60, 961), (4000, 2000), (4000, 8001))] == [True, False] * 2


@pytest.mark.parametrize(
    ("shortest_s", "longest_s", "words"),
    [
        (750, 27_000, "likely in 12 min to 8 h"),
        (-5, -1, "likely within 1 min"),
        (7000, 280_000, "likely in 1 h to 4 d"),
        (750, None, "possibly much later"),
        (None, None, "a guess, for lack of history"),
    ],
)
def test_a_range_is_widened_to_round_figures(shortest_s, longest_s, words):
    assert format_start_range(shortest_s, longest_s) == words
