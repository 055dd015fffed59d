from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from budgets.errors import Refusal
from budgets.units import (
    Amount,
    exact_hours,
    format_duration,
    format_gpu_hours,
    parse_amount,
    parse_duration,
    parse_gpu_hours,
)


@pytest.mark.parametrize("typed", ["12000", "12,000", "12 000", "12\u00a0000", "12\u202f000", " 12k ", "12K", "0.012M"])
def test_hours_are_read_as_people_type_them(typed):
    assert parse_gpu_hours(typed) == 12_000 * 3600


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("-5", "negative"),
        ("12.000", "two ways"),
        ("1,5", "not a number"),
        ("12,00", "not a number"),
        ("1e9", "not a number"),
        ("nan", "not a number"),
        ("", "not a number"),
        ("99999999M", "more than any cluster has"),
        ("9" * 5000, "too long"),
    ],
)
def test_hours_that_could_be_misread_are_queried(typed, cause):
    with pytest.raises(Refusal, match=cause):
        parse_gpu_hours(typed)


@pytest.mark.parametrize("typed", ["90m", "1.5h", "1h 30m", "1h30min", "1:30:00", "0-01:30:00", "90 Minutes", "5400s"])
def test_durations_are_read_as_people_type_them(typed):
    assert parse_duration(typed) == 5400


@pytest.mark.parametrize("typed", ["90", "", "-1h", "1:30", "1h 2h", "30m 1h", "soon", "1:75:00"])
def test_a_duration_that_could_be_misread_is_refused(typed):
    with pytest.raises(Refusal, match="not a duration"):
        parse_duration(typed)


@pytest.mark.parametrize(("parse", "typed"), [(parse_duration, "99999999w"), (parse_amount, "99999999 GPUs")])
def test_an_amount_that_nobody_means_is_refused_by_its_limit(parse, typed):
    with pytest.raises(Refusal, match="limit"):
        parse(typed)


@given(st.integers(0, 10**8))
def test_a_duration_written_in_full_reads_back_the_same(seconds):
    assert parse_duration(format_duration(seconds, parts=4)) == seconds


@given(st.integers(100, 10**9))
def test_hours_as_they_are_shown_read_back_the_same(hours):
    assert parse_gpu_hours(format_gpu_hours(hours * 3600).removesuffix(" GPU-hours")) == hours * 3600


@given(st.text("0123456789,. kmhds:-é٣", max_size=45))
def test_anything_typed_is_either_refused_or_not_negative(typed):
    for parse in (parse_gpu_hours, parse_duration):
        with suppress(Refusal):
            assert parse(typed) >= 0


@pytest.mark.parametrize(
    ("typed", "amount"),
    [
        ("12k GPU-hours", Amount(12_000 * 3600)),
        ("12'000 h", Amount(12_000 * 3600)),
        ("64 GPUs for 3 weeks", Amount(32_256 * 3600)),
        ("1,024 gpus x 1.5 days", Amount(36_864 * 3600)),
        ("1 GPU for a week", Amount(168 * 3600)),
        ("12.5%", Amount(share=0.125)),
        ("64 GPUs", Amount(gpus=64)),
    ],
)
def test_a_planners_amounts_are_read(typed, amount):
    assert parse_amount(typed) == amount


@pytest.mark.parametrize("typed", ["0,125", "12,5%", "1.024 GPUs", "64 GPUs for 3", "64 GPUs for 2 months", "-8 GPUs"])
def test_a_planners_amount_that_could_be_misread_is_queried(typed):
    with pytest.raises(Refusal):
        parse_amount(typed)


@given(st.integers(0, 10**11))
def test_what_a_field_shows_reads_back_as_the_same_amount(gpu_seconds):
    assert parse_gpu_hours(exact_hours(gpu_seconds)) == gpu_seconds
