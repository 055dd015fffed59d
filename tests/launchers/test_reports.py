"""How a job says that it is done. What each launcher makes of it is tested with that launcher."""

import os

import pytest

from tranche import report_done, reports

SQUEUE = '#!/bin/sh\nprintf "%-20s%s\\n" "$STATE" "tranche=mine [tranche-done=1] [tranche-checkpoint=2]"\n'


@pytest.fixture(autouse=True)
def termination_log(tmp_path, monkeypatch):
    """Outside any job."""
    for name in ("TRANCHE_DONE_FILE", "SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(reports, "TERMINATION_LOG", str(tmp_path / "termination-log"))
    return tmp_path / "termination-log"


def test_outside_a_job_or_with_a_file_that_cannot_be_written_it_only_returns_false(tmp_path, monkeypatch):
    assert report_done() is False
    monkeypatch.setenv("TRANCHE_DONE_FILE", str(tmp_path / "missing/done"))
    assert (report_done(), list(tmp_path.iterdir())) == (False, [])


def test_it_writes_the_file_that_the_launcher_names_or_else_a_pods_termination_log(termination_log, monkeypatch):
    termination_log.touch()
    monkeypatch.setenv("TRANCHE_DONE_FILE", str(named := termination_log.with_name("done")))
    assert (report_done(), named.read_text(), termination_log.read_text()) == (True, reports.DONE, "")
    monkeypatch.delenv("TRANCHE_DONE_FILE")
    assert (report_done(), termination_log.read_text()) == (True, reports.DONE)


def test_on_slurm_it_renews_its_mark_in_a_running_jobs_comment_and_keeps_the_rest(tmp_path, monkeypatch):
    for name, script in {"squeue": SQUEUE, "scontrol": f'#!/bin/sh\necho "$@" > {tmp_path}/update\n'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), "SLURM_JOB_ID": "7", "STATE": "PENDING"})
    monkeypatch.setattr(reports, "TIMEOUT_S", 60)
    assert (report_done(), (tmp_path / "update").exists()) == (False, False)
    os.environ["STATE"] = "RUNNING"
    assert report_done() is True
    update = (tmp_path / "update").read_text()
    assert reports.slurm_mark("done").sub("", update) == "update JobId=7 Comment=mine [tranche-checkpoint=2]\n"
    assert [int(at) > 1 for at in reports.slurm_mark("done").findall(update)] == [True]
