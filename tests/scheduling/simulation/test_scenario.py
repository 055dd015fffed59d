import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduling.simulation.scenario import ScenarioError, read_scenario
from tests.scheduling.simulation.conftest import FILES

AS_SAVED = {
    "by Excel": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "in Europe": lambda text: text.replace(",", ";").replace("66.5", "66,5").encode("cp1252"),
    "as Unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "by hand": lambda text: f"# A note\n\n{text.replace(',', ', ').replace('gpus', 'GPUs')}\n\n".encode(),
    "with numbered notes": lambda text: "".join(f"# {n},{row}\n" for n, row in enumerate(text.split())).encode(),
    "with a total": lambda text: f"{text}Total,77.5\n".encode(),
    "with accents apart": lambda text: text.replace("é", "e\u0301").encode(),
    "packed": lambda text: gzip.compress(text.encode()),
    "with its columns reversed": lambda text: "\n".join(
        ",".join(row.split(",")[::-1]) for row in text.split()
    ).encode(),
}


@pytest.mark.parametrize("how", AS_SAVED)
def test_tables_read_the_same_however_they_were_saved(folder, how):
    clean = read_scenario(folder)
    for table in folder.glob("*.csv"):
        table.write_bytes(AS_SAVED[how](FILES[table.name]))
    assert read_scenario(folder) == clean


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("jobs.csv", "owed,language", "owed,speech", "jobs.csv, line 3: project speech/évaluation is not in budgets"),
        ("jobs.csv", "wide,", "hog,", "jobs.csv, line 4: job hog is listed twice"),
        ("jobs.csv", "0,2,8,5000", "0,0,8,5000", "jobs.csv, line 2: replicas is 0, and must be at least 1"),
        ("jobs.csv", ",work_s", "", "jobs.csv, line 1: the header lacks work_s"),
        ("jobs.csv", ",0,1,batch", "", "jobs.csv, line 5: has 6 values"),
        ("budgets.csv", "11", "-11", "budgets.csv, line 3: gpu_hours is -11"),
        ("budgets.csv", "vision/video", "language", "budgets.csv, line 3: project language lies above or below"),
        ("drains.csv", "n2", "n9", "drains.csv, line 2: node n9 is not in nodes.csv"),
        ("scenario.json", "}", "", "scenario.json, line 1: is not JSON"),
        ("scenario.json", "60", '"soon"', "scenario.json, line 1: vacate_s is 'soon'"),
        ("scenario.json", "60", "[" * 100_000, "scenario.json: is nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_scenario_names_file_line_and_cause(folder, name, old, new, message):
    (folder / name).write_text(FILES[name].replace(old, new))
    with pytest.raises(ScenarioError, match=message):
        read_scenario(folder)


def test_a_table_that_unpacks_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr("scheduling.simulation.tables.MAX_BYTES", 2**20)
    (folder / "jobs.csv").write_bytes(gzip.compress(b"\n" * 2**21))
    with pytest.raises(ScenarioError, match="is larger than 1 MiB"):
        read_scenario(folder)


@given(
    st.sampled_from(sorted(FILES)), st.integers(0, 250), st.integers(0, 5), st.binary(max_size=4) | st.text(max_size=4)
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes_the_reader(folder, name, at, cut, insert):
    data, insert = FILES[name].encode(), insert if isinstance(insert, bytes) else insert.encode()
    (folder / name).write_bytes(data[:at] + insert + data[at + cut :])
    with suppress(ScenarioError):
        scenario = read_scenario(folder)
        assert all(job.gpus > 0 and job.project in scenario.budgets for job in scenario.jobs)
    (folder / name).write_bytes(data)
