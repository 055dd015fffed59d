import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats.tables import DELIMITERS, BrokenRow, find_table

CELLS = st.text('a1,;|\t"\n#>', max_size=4)


def table_in(text):
    return find_table(text, lambda cells: len({"node", "gpus"}.intersection(cells)))


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), max_size=4), st.sampled_from(DELIMITERS))
def test_what_a_spreadsheet_saves_below_a_title_is_read_back(rows, delimiter):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, lineterminator="\n").writerows([["gpus, by node"], ["node", "gpus"], *rows])
    assert [row.cells for row in table_in(saved.getvalue()).rows()] == rows


def test_an_open_quote_is_refused_at_the_row_in_which_it_opens():
    with pytest.raises(BrokenRow, match="line 4: a quotation mark is not closed") as refusal:
        list(table_in('node,gpus\n"a\nb",1\n"c,2\nd,3\n').rows())
    assert refusal.value.number == 3
