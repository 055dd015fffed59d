import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats.errors import UnreadableFile
from formats.slurm.hostlist import expand_hostlist


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("n1", "n1"),
        ("n[01-03,07]", "n01 n02 n03 n07"),
        ("n[9-11]", "n9 n10 n11"),
        ("n[099-100],login", "n099 n100 login"),
        ("r[1-2]g[1,3].lab", "r1g1.lab r1g3.lab r2g1.lab r2g3.lab"),
    ],
)
def test_a_range_expands_with_its_padding(hostlist, names):
    assert expand_hostlist(hostlist) == names.split()


@pytest.mark.parametrize(
    ("hostlist", "cause"),
    [
        ("n[01-04,", "cut short"),
        ("n1,", "cut short"),
        ("n[[1]]", "malformed"),
        ("n[4-1]", "rising range"),
        ("n[1,,2]", "rising range"),
        ("n[1-999999999999]", "more than 50,000 nodes"),
        ("r[1-999]c[1-999]n[1-999]", "more than 50,000 nodes"),
        ("a[1-30000],b[1-30000]", "more than 50,000 nodes"),
        ("n" * 300 + "[1-2]", "longer than a host name"),
    ],
)
def test_a_bad_or_huge_range_is_refused(hostlist, cause):
    with pytest.raises(UnreadableFile, match=cause):
        expand_hostlist(hostlist)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(spans=st.lists(st.tuples(st.integers(0, 1200), st.integers(0, 5)), min_size=1), width=st.integers(1, 4))
def test_any_ranges_give_back_the_numbers_they_were_made_of(spans, width):
    ranges = ",".join(f"{first:0{width}}-{first + more:0{width}}" for first, more in spans)
    numbers = [first + step for first, more in spans for step in range(more + 1)]
    assert expand_hostlist(f"n[{ranges}]") == [f"n{number:0{width}}" for number in numbers]
