import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.faults import audit
from benchmarks.faults.run import run
from launchers.emulated.record import EmulatedAttempt


def test_after_every_kind_of_fault_scheduling_resumes_and_the_audit_is_clean():
    is_embedded = not os.environ.get("DATABASE_URL")
    # PostgreSQL's own user cannot enter pytest's folders.
    with TemporaryDirectory() as folder:
        result = run(Path(folder), faults=9 if is_embedded else 11, seed=1, is_embedded=is_embedded)
    assert result.verdict["faults"] == []
    assert len(result.recoveries_s) == (9 if is_embedded else 11)
    assert result.verdict["completed_jobs"] > 20


def test_the_audit_finds_a_lost_job_a_doubled_one_a_double_run_and_a_gap(lab):
    job = lab.run()
    stay = EmulatedAttempt(lab.report(job, "ended").pk, job.pk, ["n"], 1, started_s=0, work_s=9, ended_s=9)
    assert [*audit.unaccounted({job.pk: 9}, [], [stay]), *audit.feed_faults([stay])] == []
    assert list(audit.unaccounted({99: 9}, [], [])) == [
        f"Job {job.pk} exists, and nobody was told so.",
        "Job 99 was accepted, and is gone.",
    ]
    assert len(list(audit.unaccounted({job.pk: 9}, [], [stay, replace(stay, attempt=98, started_s=5)]))) == 2
    lab.cluster.decisions.all().delete()
    assert len(list(audit.feed_faults([]))) == 3
