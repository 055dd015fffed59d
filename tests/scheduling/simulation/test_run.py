import csv
import gzip
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from portal.cli.main import application
from scheduling.simulation.run import simulate
from scheduling.simulation.scenario import read_scenario
from scheduling.simulation.schedulers import Scheduler

REPLAY = Path(__file__).parents[4] / "shared" / "replay"


def tranche(*arguments):
    return CliRunner().invoke(application(), ["simulate", *map(str, arguments)])


def test_the_schedule_and_its_figures_are_those_worked_out_by_hand(folder):
    result = tranche(folder, "--out", folder / "attempts.csv", "--json")
    assert (folder / "attempts.csv").read_text().splitlines() == [
        "job,start_s,notice_s,end_s,outcome,nodes",
        "hog,0,1000,1060,preempted,n1 n2",
        "owed,1060,,3060,completed,n1",
        "hog,3060,,7180,completed,n1 n2",
        "filler,14000,15000,15060,preempted,n1 n2",
        "filler,16000,,18120,completed,n1 n2",
    ]
    figures = json.loads(result.stdout)
    assert figures["goodput"] == round((16 * 5000 + 8 * 2000 + 16 * 3000) / (16 * 20_000 - 8 * 940), 4)
    assert (figures["preemptions"], figures["allocated_preemptions"], figures["set_aside"]) == (2, 1, 1)
    assert (figures["allocated_wait"]["p50_s"], figures["requeue_wait"]["p50_s"]) == (560, 2000)
    assert "job wide was set aside" in result.stderr


@pytest.mark.parametrize("baseline", [Scheduler.QUOTAS, Scheduler.OLDEST_FIRST])
def test_a_baseline_takes_nothing_back_for_a_project_that_is_owed(folder, baseline):
    stays = simulate(read_scenario(folder), scheduler=baseline).attempts
    assert [(stay.job, stay.start_s) for stay in stays[:2]] == [("hog", 0), ("owed", 5000)]


def test_a_fixed_quota_leaves_gpus_idle_that_fair_share_lends(folder):
    scenario = read_scenario(folder)
    small = [replace(scenario.jobs[0], name=f"j{number}", replicas=1, gpus_per_replica=1) for number in range(16)]
    for scheduler, started in [(Scheduler.QUOTAS, 2), (Scheduler.FAIR_SHARE, 16)]:
        stays = simulate(replace(scenario, jobs=small), scheduler=scheduler).attempts
        assert sum(stay.start_s == 0 for stay in stays) == started


def test_a_job_that_is_preempted_and_then_waits_too_long_is_counted(folder):
    jobs = (folder / "jobs.csv").read_text()
    (folder / "jobs.csv").write_text(jobs.replace("8,2000,600", "8,12000,12000"))
    assert json.loads(tranche(folder, "--json").stdout)["withdrawn_after_preemption"] == 1


def test_the_engine_cannot_see_how_long_work_takes(folder):
    scenario = read_scenario(folder)
    longer = replace(scenario, jobs=[replace(job, work_s=job.work_s * 3) for job in scenario.jobs])
    one, other = ([(stay.job, stay.start_s) for stay in simulate(each).attempts[:2]] for each in (scenario, longer))
    assert one == other


def test_a_broken_scenario_writes_nothing(folder):
    (folder / "nodes.csv").write_text("node,gpus\nn1,many\n")
    result = tranche(folder, "--out", folder / "attempts.csv")
    assert (result.exit_code, (folder / "attempts.csv").exists()) == (1, False)
    assert "nodes.csv, line 2: gpus is 'many'" in result.stderr


def first_days_of(trace, days, folder):
    """`benchmarks.replays` runs the whole of each."""
    settings, end_s = json.loads((trace / "scenario.json").read_text()), days * 86_400
    folder.mkdir()
    (folder / "scenario.json").write_text(json.dumps(settings | {"horizon_s": end_s, "warmup_s": 2 * 86_400}))
    for path in trace.glob("*.csv*"):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        rows = csv.DictReader(data.decode().splitlines())
        with (folder / path.name.removesuffix(".gz")).open("w") as file:
            writer = csv.DictWriter(file, rows.fieldnames)
            writer.writeheader()
            for row in rows:
                if "gpu_hours" in row:
                    row["gpu_hours"] = int(row["gpu_hours"]) * end_s // settings["horizon_s"]
                if int(row.get("submit_s") or row.get("until_s") or 0) < end_s:
                    writer.writerow(row)
    return folder


@pytest.mark.skipif(not REPLAY.exists(), reason="The replay traces are not beside the checkout.")
def test_the_referee_accepts_a_real_trace_and_agrees_on_every_figure(tmp_path):
    trace = first_days_of(REPLAY / "philly", 9, tmp_path / "trace")
    ours = json.loads(tranche(trace, "--out", tmp_path / "attempts.csv", "--json").stdout)
    command = [sys.executable, REPLAY / "referee", trace, tmp_path / "attempts.csv"]
    theirs = json.loads(subprocess.check_output(command))
    for name in ours.keys() & theirs.keys():
        if isinstance(ours[name], dict):
            assert [ours[name][f"p{p}_s"] for p in (50, 90, 99)] == [theirs[name][f"p{p}_s"] for p in (50, 90, 99)]
        else:
            assert ours[name] == theirs[name]
    assert ours["large_never_started"] == theirs["large_wait"]["never_started"]
    assert theirs["owed_delivered"] >= 0.995
    assert theirs["worst_project"] >= 0.98


def test_jobs_wait_for_each_other_end_at_their_limits_and_are_placed_by_role(folder):
    (folder / "jobs.csv").write_text(
        "job,project,submit_s,replicas,gpus_per_replica,work_s,min_runtime_s,priority,kind,"
        "after,after_failure,time_limit_s,other_roles\n"
        "prepare,vision/video,0,1,1,1000,600,0,batch\n"
        "train,vision/video,0,1,8,9000,600,0,batch,prepare,,3000,2x2\n"
        "evaluate,vision/video,0,1,1,100,600,0,batch,train\n"
        "report,vision/video,0,1,1,100,600,0,batch,,evaluate\n"
    )
    figures = json.loads(tranche(folder, "--out", folder / "attempts.csv", "--json").stdout)
    assert (folder / "attempts.csv").read_text().splitlines()[1:] == [
        "prepare,0,,1000,completed,n1",
        "train,1000,3940,4000,stopped,n1 n2 n2",
        "report,4000,,4100,completed,n1",
    ]
    assert (figures["preemptions"], figures["allocated_wait"]["p99_s"], figures["owed_delivered"]) == (0, 0, 1)
