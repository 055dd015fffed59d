import pytest

from portal.runtime.pacing import CORES_FOR_CYCLES, LONGEST_REST_S, CyclePacer


def rests_after(cycles_s, processes=1):
    pacer, now_s, rests_s = CyclePacer(processes), 1000.0, []
    for cpu_s in cycles_s:
        rests_s.append(pacer.rest_s(cpu_s, now_s := now_s + cpu_s))
        now_s += rests_s[-1]
    return rests_s


@pytest.mark.parametrize("processes", [1, 3])
def test_a_burst_of_cycles_runs_at_once_and_a_stream_takes_its_share(processes):
    rests_s = rests_after([0.005] * 1000, processes)
    assert rests_s[:30] == [0] * 30
    assert processes * 0.005 / (0.005 + rests_s[-1]) == pytest.approx(CORES_FOR_CYCLES)


def test_a_long_cycle_is_followed_by_one_short_rest():
    assert rests_after([60, 0]) == pytest.approx([LONGEST_REST_S, 0])
