import io
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats.errors import UnreadableFile
from formats.recognition import is_history
from formats.slurm import sacct_json
from formats.slurm.sacct import SacctHistory, totals_of
from formats.slurm.sacct_record import gpus_in
from formats.streams import Stream

NOON_S = int(datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp())
HEADER = "JobID|JobIDRaw|JobName|Account|State|Start|End|Elapsed|AllocTRES|ReqTRES\n"
ROW = "7|7|train|nlp|COMPLETED|2026-03-01T12:00:00|2026-03-01T14:00:00|02:00:00|cpu=8,gres/gpu=4,node=1|cpu=8\n"
TABLE = f"""{HEADER}{ROW}\
7.batch|7.batch|batch|nlp|COMPLETED|2026-03-01T12:00:00|2026-03-01T14:00:00|02:00:00|cpu=8,gres/gpu=4,node=1|
8_1|9|sweep|nlp|REQUEUED|2026-03-01T12:00:00|2026-03-01T13:00:00|01:00:00|gres/gpu:a100=1,gres/gpu=1|gres/gpu=1
8_1|9|sweep|nlp|RUNNING|2026-03-01T15:00:00|Unknown|1-00:00:00|gres/gpu:a100=1,gres/gpu=1|gres/gpu=1
8_[2-9%2]|8|sweep|nlp|PENDING|2026-03-09T00:00:00|Unknown|00:00:00||gres/gpu=1
10+0|10|half|vision|CANCELLED by 501|2026-03-01T12:00:00|2026-03-01T12:00:00|00:00:00||gres/gpu=16
"""
RUNS = [
    (f"7@{NOON_S}", 4, 7200, True),
    (f"9@{NOON_S}", 1, 3600, True),
    (f"9@{NOON_S + 10800}", 1, 86400, False),
    ("8@waiting-0", 1, 0, False),
    ("10@waiting-0", 16, 0, True),
]


def history(content, zone=UTC):
    stream = Stream(io.BytesIO(content.encode() if isinstance(content, str) else content))
    assert is_history(stream.head)
    return SacctHistory(stream, zone)


def runs(content, zone=UTC):
    return [(job.key, job.gpus, job.elapsed_s, job.has_ended) for job in history(content, zone)]


def a_job(job_id=7, state="COMPLETED", start=NOON_S, elapsed=7200, **more):
    gpus = [{"type": "gres", "name": name, "count": 4} for name in ("gpu", "gpu:h100", "gpumem")]
    return {
        "account": "nlp",
        "job_id": job_id,
        "state": {"current": state},
        "time": {"start": start, "end": 0, "elapsed": elapsed},
        "tres": {"allocated": gpus if elapsed else [], "requested": gpus[:1]},
        "steps": [{"tres": {"allocated": gpus}, "time": {"elapsed": elapsed}}],
    } | more


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TABLE, id="-P"),
        pytest.param(TABLE.replace("\n", "|\n"), id="-p"),
        *(pytest.param(TABLE.replace("|", each), id=each) for each in ("|#", ";", "\t", ",", " | ")),
        pytest.param(TABLE.replace("\n", "\r\n").encode("utf-16"), id="windows"),
        pytest.param(TABLE.replace("train", "entraîné").encode("latin-1"), id="not utf-8"),
        pytest.param(f"Jobs by JobID\n[me@login ~]$ sacct -P -o JobID,Start,End\n{TABLE}\n[me@login ~]$ ", id="pasted"),
        pytest.param(TABLE.replace(ROW, ROW + HEADER), id="joined"),
        pytest.param("".join('"' + '","'.join(line.split("|")) + '"\n' for line in TABLE.splitlines()), id="quoted"),
        pytest.param(TABLE.replace("train", "a|b\n\nc | d"), id="breaks and delimiters in a name"),
    ],
)
def test_steps_arrays_requeues_and_unfinished_jobs_are_read_in_every_form(content):
    assert runs(content) == RUNS


def test_bytes_that_are_not_utf8_are_noted_in_a_jobs_name_and_refused_in_its_account():
    table = "JobID|Account|JobName|Elapsed|AllocTRES\n7|{}|{}|01:00|gres/gpu=2\n"
    read = history(table.format("nlp", "café").encode("cp1252"))
    assert [job.name for job in read] == ["caf\ufffd"]
    assert read.warnings == ["Bytes that are not UTF-8 are read as \ufffd, in the names of jobs: 1."]
    with pytest.raises(UnreadableFile, match="of job 7 has bytes that are not UTF-8"):
        runs(table.format("café", "fit").encode("cp1252"))


def test_a_spreadsheets_quotes_round_a_name_of_two_lines_lose_no_gpus():
    [job] = history('JobID,Elapsed,AllocTRES,JobName\n7,01:00,"gres/gpu=2,node=1","first\nsecond"\n')
    assert (job.gpus, job.name) == (2, "first second")


def test_fixed_widths_are_read_unless_they_have_cut_a_value():
    table = "JobID    Elapsed  AllocTRES\n----- ---------- ----------\n7       01:00:00 gres/gpu=2\n"
    assert totals_of(history(table)).gpu_seconds == 7200
    with pytest.raises(UnreadableFile, match="line 3: the column's width has cut AllocTRES short"):
        runs(table.replace("gres/gpu=2", "billing=1+"))


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ("gres/gpu:a100=2,gres/gpu=2", 2),
        ("gres/gpu:a100=2,gres/gpu:h100=1", 3),
        ("gres/gpu:a100=2,gres/gpu=6", 6),
        ("gres/gpumem=80G,gres/gpuutil=100,gres/shard=3,license/gpu=5", 0),
        ("gres/gpu=2K", 2048),
        ("gpu:8", 8),
        ("gpu:v100:2(IDX:0,1),nic:1", 2),
    ],
)
def test_each_gpu_counts_once(resources, gpus):
    assert gpus_in(resources) == gpus


def test_suspended_time_does_not_count_and_clock_times_serve_without_elapsed():
    assert runs(HEADER + ROW.replace("02:00:00", "30:00"))[0][2] == 1800
    assert runs(HEADER.replace("Elapsed", "Timelimit") + ROW.replace("02:00:00", "30:00"))[0][2] == 7200


def test_the_length_of_a_job_tells_in_which_of_a_repeated_hour_it_began():
    table = "JobID|Start|End|Elapsed|AllocTRES\n1|2026-10-25T02:30:00|2026-10-25T03:30:00|{}|gres/gpu=1\n"
    starts = [next(iter(history(table.format(each), ZoneInfo("Europe/Paris")))) for each in ("02:00:00", "01:00:00")]
    assert [datetime.fromtimestamp(job.started_s, UTC).strftime("%H:%M") for job in starts] == ["00:30", "01:30"]


@pytest.mark.parametrize(
    "content",
    [
        "JobID|State|Start|Elapsed|Timelimit|AllocTRES\n7|RUNNING|2026-03-01T12:00:00|9-00:00:00|1:30:00|gres/gpu=4",
        "JobID|State|Start|Elapsed|TimelimitRaw|AllocTRES\n7|RUNNING|2026-03-01T12:00:00|9-00:00:00|90|gres/gpu=4",
        json.dumps([a_job(state="RUNNING", time={"start": NOON_S, "elapsed": 777_600, "limit": {"number": 90}})]),
    ],
    ids=["Timelimit", "TimelimitRaw", "JSON"],
)
def test_a_job_that_is_long_past_its_limit_is_named_and_has_no_hours(content):
    totals = totals_of(history(content))
    assert (totals.jobs, totals.gpu_seconds) == (1, 0)
    assert "running for 9 days on a limit of 1.5 h" in totals.held_back.jobs[0].cause


def test_a_row_that_repeats_a_run_is_counted_and_named():
    totals = totals_of(history(TABLE + ROW))
    assert (totals.jobs, totals.running_jobs, totals.repeated_jobs, totals.gpu_seconds) == (6, 1, 1, 41 * 3600)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER, "lists no jobs"),
        (HEADER + ROW.replace("7|", "7.0|"), "has a spreadsheet taken them for numbers"),
        (HEADER + ROW + ROW[:50], "line 3: the row is cut short"),
        (HEADER + ROW[:50] + "\n" + ROW, "line 2: the row is cut short"),
        (HEADER + ROW.replace("2026-03-01T12:00:00", "01/03/2026 12:00") + ROW, "line 2: Start is '01/03/2026 12:00'"),
        (HEADER + ROW.replace("03-01T12", "02-30T12"), "line 2: there is no such time"),
        (HEADER + ROW.replace("gpu=4", "gpu=-4"), "line 2: '-4' is not a count"),
        (HEADER + ROW.replace("gpu=4", "gpu=99999999"), "line 2: the job has more GPUs than the limit"),
        (HEADER + "7|7|a" + "\nb" * 2000, "line 2: the row does not end within the limits"),
        (HEADER + "7" * (2**21 + 1), "line 2: it is longer than the limit"),
        ("JobID|Elapsed|NCPUS\n1|01:00|4\n", "no AllocTRES"),
        ("JobID|Start|AllocTRES\n1|None|\n", "neither Elapsed nor both Start and End"),
        ("JobID|JobName|Account|Comment|Elapsed|AllocTRES\n1|a|b|c|d|01:00|\n", "line 2: it is not clear which field"),
        ("JobID|Elapsed|AllocTRES|SubmitLine\n1|01:00||ls\n2|soon||ls\n", "line 3: Elapsed is 'soon'"),
        (json.dumps({"jobs": [a_job(), a_job()]})[:-2], "malformed or cut short"),
        (json.dumps({"jobs": [a_job(), a_job()]})[:-50], "malformed or cut short"),
        (json.dumps({"jobs": [a_job(elapsed=-1)]}, indent=1), "line 3: 'elapsed' is '-1'"),
        ('{"jobs": [{"job_id": 1, "job_state": "RUNNING"}]}', "output of squeue"),
        ('{"jobs": [' + "[" * 100_000, "nested deeper"),
        ('{"jobs": [], "errors": []}', "lists no jobs"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_is_refused_with_its_line_and_cause(content, cause):
    with pytest.raises(UnreadableFile, match=cause):
        runs(content)


@pytest.mark.parametrize("chunk_chars", [7, 2**18])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda jobs: json.dumps({"meta": {}, "jobs": jobs, "warnings": []}, indent=2),
        lambda jobs: json.dumps({"jobs": jobs[:1]}) + json.dumps({"jobs": jobs[1:]}),
        json.dumps,
        lambda jobs: "\n".join(map(json.dumps, jobs)),
    ],
)
def test_json_of_old_and_new_versions_is_read_however_it_falls_into_chunks(monkeypatch, wrap, chunk_chars):
    monkeypatch.setattr(sacct_json, "CHUNK_CHARS", chunk_chars)
    wrapped = {"set": True, "infinite": False, "number": NOON_S}
    jobs = [a_job(name='"jobs": [\\'), a_job(8, ["RUNNING"], wrapped, 60), a_job(9, ["PENDING"], 2**32 - 2, 0)]
    assert runs(wrap(jobs)) == [RUNS[0], (f"8@{NOON_S}", 4, 60, False), ("9@waiting-0", 4, 0, False)]


@given(
    columns=st.permutations(["JobIDRaw", "Start", "ElapsedRaw", "AllocTRES", "Partition", "SubmitLine"]),
    delimiter=st.sampled_from(["|", "|#", ";", "\t", ","]),
    has_trailing_delimiter=st.booleans(),
    jobs=st.lists(
        st.tuples(st.integers(1, 99), st.integers(1, 10**6), st.text("ab |#;,\t\n\"'=é", max_size=20), st.booleans()),
        min_size=1,
        max_size=6,
    ),
)
def test_no_order_delimiter_or_free_text_changes_what_is_read(columns, delimiter, has_trailing_delimiter, jobs):
    rows = [columns]
    for job_id, (gpus, elapsed_s, text, has_step) in enumerate(jobs, 1):
        for step in ["", ".0"][: 1 + has_step]:
            tres = f"cpu=4,gres/gpu:h100={gpus},gres/gpu={gpus}"
            values = {"JobIDRaw": f"{job_id}{step}", "Start": "2026-03-01T12:00:00", "ElapsedRaw": str(elapsed_s)}
            values |= {"AllocTRES": tres, "Partition": "gpu", "SubmitLine": f"sbatch {text}"}
            rows.append([values[column] for column in columns])
    table = "".join(delimiter.join(row + [""] * has_trailing_delimiter) + "\n" for row in rows)
    assert runs(table) == [(f"{job_id}@{NOON_S}", *job[:2], True) for job_id, job in enumerate(jobs, 1)]


@given(at=st.integers(len(HEADER), len(TABLE)), cut=st.integers(0, 30), junk=st.text("0|9-:T.=,\n\0é[_", max_size=6))
def test_a_damaged_table_is_read_or_refused_but_never_crashes(at, cut, junk):
    try:
        assert len(runs(TABLE[:at] + junk + TABLE[at + cut :])) <= len(RUNS) + 1
    except UnreadableFile as refusal:
        assert str(refusal).startswith("line ")  # noqa: PT017
