from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats.numbers import AmbiguousNumber, NotANumber, decimal_mark_of, parse_number, parse_typed, parse_whole


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "\u202f,", "’.", "_,", "_."]))
def test_a_number_with_two_decimals_reads_back_in_any_notation(hundredths, signs):
    number = Decimal(hundredths) / 100
    assert parse_number(f"{number:,.2f}".translate(str.maketrans(",.", signs)).replace("_", "")) == number


def test_a_number_with_two_readings_needs_a_decimal_mark():
    with pytest.raises(AmbiguousNumber, match=r"can mean 2750 or 2\.75"):
        parse_number("2,750")
    assert (parse_number("2,750", "."), parse_number("2,750", ",")) == (2750, 2.75)


@pytest.mark.parametrize(("text", "number"), [("2.048", 2048), ("16.0", 16), ("1.6E+01", 16), ("−3", -3)])
def test_a_whole_number_is_its_only_whole_reading(text, number):
    assert parse_whole(text) == number


@pytest.mark.parametrize("text", ["", ".", "4.000", "2.5", "1,23,4", "8 GPUs", "inf", "1_000", "9" * 200])
def test_anything_else_is_no_whole_number(text):
    with pytest.raises(NotANumber):
        parse_whole(text)


@given(st.text("0123456789,.' e+-k²٣", max_size=12))
def test_any_text_is_a_finite_number_or_refused(text):
    for parse in (parse_number, parse_whole, lambda text: parse_typed(text)[0]):
        with suppress(NotANumber):
            assert Decimal(parse(text)).is_finite()


@pytest.mark.parametrize(
    ("column", "delimiter", "mark"),
    [
        (["1,500"], ",", "."),
        (["1,500", "1,200,000"], "\t", "."),
        (["1,500", "0,5"], ",", ","),
        (["5", "6.000E+03"], ";", "."),
        (["0", "6.000"], ";", ""),
        *((["1,500", "2,250"], delimiter, "") for delimiter in [";", "\t", "|", ""]),
    ],
)
def test_a_decimal_mark_is_taken_only_from_a_file_that_shows_it(column, delimiter, mark):
    assert decimal_mark_of(column, delimiter) == mark


@pytest.mark.parametrize("mark", ["", ".", ","])
def test_the_mark_before_an_exponent_is_a_decimal_mark(mark):
    assert parse_number("1.200E+03", mark) == parse_number("1,200E+03", mark) == 1200
