from dataclasses import replace
from datetime import timedelta

import pytest

from tests.lab import HOUR, START
from tests.scheduling.accounting.sacct_rows import Row, charged_h, import_table, utc

SOUND, ODD = Row("1"), Row("2")
LONG_AGO = START - timedelta(days=60)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"state": "RUNNING", "hours": 40, "limit": "12:00:00"}, "has been running for 40 h on a limit of 12 h"),
        ({"hours": 40, "limit": "02:00:00"}, "ran for 40 h on a limit of 2 h"),
        ({"state": "RUNNING", "start": LONG_AGO, "hours": 1200, "limit": "Partition_Limit"}, "no Timelimit"),
        ({"end": ODD.start - timedelta(hours=3)}, "ends before it starts"),
        ({"end": ODD.start - timedelta(hours=3), "hours": 0}, "ends before it starts"),
        ({"end": ODD.start + timedelta(hours=2)}, "Elapsed is longer than from Start to End"),
        ({"hours": 60}, "ends in the future; did sacct run in UTC?"),
        ({"start": START + timedelta(hours=1)}, "starts in the future"),
        ({"start": utc("1999-12-31T00:00")}, "starts before 2010"),
        ({"hours": 2**32 / HOUR, "end": ODD.start}, "more than 5 years"),
        ({"gres": "gres/gpu=17"}, "17 GPUs, and h100 has never had more than 16"),
        ({"gres": "gres/shard=2"}, "do not say how many make a GPU"),
    ],
)
def test_an_impossible_record_is_held_back_and_named_and_the_rest_is_charged(lab, changes, cause):
    [warning] = import_table(lab, replace(ODD, **changes), SOUND).held_back.warnings()
    assert warning.startswith("Job 2 (fit) is held back: ")
    assert cause in warning
    assert charged_h(lab) == 20


@pytest.mark.parametrize(
    "changes",
    [
        {"state": "TIMEOUT", "limit": "04:58:00"},
        {"limit": "UNLIMITED", "state": "RUNNING"},
        {"limit": "Partition_Limit"},
        {"end": ODD.start + timedelta(hours=9)},
    ],
    ids=["slow to stop", "no limit", "unknown limit", "suspended"],
)
def test_an_unusual_record_that_can_be_true_is_charged(lab, changes):
    assert (import_table(lab, replace(ODD, **changes)).held_back.count, charged_h(lab)) == (0, 20)


def test_a_record_that_was_held_back_is_charged_once_it_is_mended(lab):
    import_table(lab, replace(ODD, state="RUNNING", hours=40, limit="06:00:00"))
    import_table(lab, replace(ODD, limit="06:00:00"))
    assert charged_h(lab) == 20


def test_a_site_may_let_jobs_run_past_their_limit(lab):
    overdue = replace(ODD, limit="00:30:00")
    assert import_table(lab, overdue, over_limit_s=4 * HOUR).held_back.count == 0
    assert (import_table(lab, overdue).held_back.count, charged_h(lab)) == (1, 20)
