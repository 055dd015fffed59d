import json
import random
from dataclasses import replace

from launchers.emulated.record import EmulatedAttempt
from portal.replay.audit import audit_replay


def write_scenario(folder):
    """An hour or so in which three projects want three times what four nodes give."""
    chance = random.Random(1)
    settings = {"horizon_s": 86_400, "warmup_s": 0, "vacate_s": 60, "restart_s": 0, "patience_s": 86_400}
    jobs = ["job,project,submit_s,replicas,gpus_per_replica,work_s,min_runtime_s,priority,kind"]
    for number in range(70):
        replicas, gpus = chance.choice([(1, 1), (1, 2), (1, 4), (1, 8), (2, 8)])
        project, work_s = chance.choice(["x/a", "x/a", "x/b", "y/c"]), chance.randint(200, 2000)
        jobs.append(f"j{number},{project},{number * 60},{replicas},{gpus},{work_s},{chance.choice([0, 600])},0,batch")
    folder.mkdir()
    (folder / "scenario.json").write_text(json.dumps(settings))
    (folder / "nodes.csv").write_text("node,gpus\nn1,8\nn2,8\nn3,8\nn4,8\n")
    (folder / "budgets.csv").write_text("project,gpu_hours\nx/a,100\nx/b,300\ny/c,300\n")
    (folder / "drains.csv").write_text("node,from_s,until_s\nn1,1500,3000\n")
    (folder / "jobs.csv").write_text("\n".join(jobs))
    return folder


def test_a_scenario_through_the_live_system_leaves_a_ledger_equal_to_the_launchers_record(bare_machine):
    done = bare_machine.tranche("replay", write_scenario(bare_machine.folder / "scenario"), "--speed=600", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    verdict = json.loads(done.stdout)
    assert (verdict["jobs"], verdict["faults"], verdict["refused"]) == (70, [], [])
    assert 24 < verdict["peak_gpus"] <= 32
    assert verdict["ledger_gpu_seconds"] == verdict["launcher_gpu_seconds"] > 0
    assert verdict["preemptions"] > 0


def test_the_verdict_finds_a_wrong_charge_an_overfull_node_and_a_broken_protection(lab):
    job = lab.run(gpus=8)
    lab.wait(seconds=100)
    stay = EmulatedAttempt(lab.report(job, "ended").pk, job.pk, ["n"], 8, started_s=1000, work_s=100, ended_s=1100)
    assert audit_replay([stay], {"n": 8}).faults == []
    assert "but ran for 808" in audit_replay([replace(stay, ended_s=1101)], {"n": 8}).faults[0]
    assert audit_replay([stay], {"n": 7}).faults == ["Node n held 8 of its 7 GPUs."]
    assert "while it was protected" in audit_replay([replace(stay, noticed_s=1050)], {"n": 8}).faults[0]
