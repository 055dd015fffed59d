"""The driver, on a real Slurm."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from formats.dcgm import GpuActivity
from launchers.driver import ClusterError
from launchers.journal import SLOWEST_EXIT_S, Journal
from launchers.protocol import WITHDRAWN, Arrival, Payer, ScopeKind
from launchers.slurm import commands
from tests.installation import eventually
from tests.launchers.slurm.site import USER

GPU = "--gres=gpu:1"


def test_a_job_arrives_with_what_it_asked_for(slurm, hand):
    job = slurm.sbatch("-N2", "--gres=gpu:3", "-c2", "--mem=1G", "--time=90", "--no-requeue", "-Jtrain")
    plain, free = slurm.sbatch(GPU), slurm.sbatch(GPU, "--comment=try tranche:free,priority=-3,project=evals")
    cpu_only = slurm.sbatch()
    arrival = hand.arrival(job)
    payer = Payer(ScopeKind.ACCOUNT, "pretraining", USER)
    terms = {"one_per_node": True, "time_limit_s": 5400}
    assert arrival == Arrival(arrival.key, payer, "train", "", 2, 3, None, 0, False, 2000, 1024, **terms)
    assert (hand.arrival(plain).time_limit_s, hand.arrival(plain).resumable) == (None, None)
    arrival = hand.arrival(free)
    assert (arrival.job_class, arrival.min_runtime_s, arrival.priority) == ("free", 0, -3)
    assert arrival.payer.project == "evals"
    slurm.until(cpu_only, "RUNNING")
    assert cpu_only not in hand.offered()


def test_a_job_agrees_to_preemption_only_by_its_own_words(slurm, hand):
    options = (
        ["--requeue"],
        ["--signal=B:USR1@90", "--comment=mine"],
        ["--time-min=5"],
        ["--signal=USR1", "--no-requeue"],
    )
    jobs = [slurm.sbatch(GPU, *each) for each in options]
    named = slurm.sbatch(GPU, "--comment=tranche:min-runtime=2h")
    assert [(hand.arrival(job).resumable, hand.arrival(job).min_runtime_s) for job in (*jobs, named)] == [
        *((resumable, None) for resumable in (True, True, None, False)),
        (None, 7200),
    ]
    assert slurm.show(jobs[1], "Comment") == "mine"


def test_the_terms_of_a_job_are_shown_on_it_and_outlast_the_launcher(slurm, hand):
    job = slurm.sbatch(GPU, "--requeue")
    hand.driver.inform(hand.arrival(job).key, "It gets 7 days.")
    hand.until(lambda: slurm.show(job, "admin_comment").endswith(",requeue It gets 7 days."))
    hand.restart()
    hand.run(job, "n1")
    assert slurm.show(job, "admin_comment").endswith(",requeue It gets 7 days.")


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("-N1 -n1 -c4 --gres=gpu:1", (1, 1, 4000, 400)),
        ("-n5 -c4 --gres=gpu:1", (2, 1, 12_000, 1200)),
        ("-n4 --ntasks-per-node=2 --gres=gpu:2 --mem-per-gpu=1G", (2, 2, 2000, 2048)),
        ("--gres=gpu:1 --mem=0", (1, 1, 1000, 8000)),
        ("--gpus=5", (2, 3, 1000, 100)),
        ("-n5 --gpus-per-task=1", (2, 3, 3000, 300)),
    ],
)
def test_a_job_starts_on_the_fewest_nodes_that_hold_it(slurm, hand, options, shape):
    arrival = hand.arrival(job := slurm.sbatch(*options.split()))
    assert (arrival.replicas, arrival.gpus_per_replica, arrival.cpu_millis, arrival.memory_mib) == shape
    hand.run(job, *["n1", "n2"][: arrival.replicas])
    assert hand.driver.journal.stays[1].leave_by_s is None


def test_a_job_takes_whole_cores_as_slurm_counts_them(slurm, hand):
    jobs = [slurm.sbatch(GPU, "-wn2", *each.split()) for each in ("-n3", "-n2 -c3", "-c3 --hint=nomultithread")]
    asked = [f"cpu={each.cpu_millis // 1000},mem={each.memory_mib}M" for each in map(hand.arrival, jobs)]
    for job in jobs:
        hand.run(job, "n2")
    assert asked == [slurm.show(job, "tres-alloc").partition(",node")[0] for job in jobs]


def test_only_the_nodes_that_suit_a_job_have_its_labels(slurm, hand):
    wishes = {"--gres=gpu:h100:1": ["n2"], "-Cold": ["n1"], "-Cold|new": ["n1", "n2"], "-xn1": ["n2"], "-wn1": ["n1"]}
    jobs = {slurm.sbatch(GPU, wish): nodes for wish, nodes in wishes.items()}
    for job, nodes in jobs.items():
        labels = hand.arrival(job).labels.items()
        assert [node.name for node in hand.driver.inventory() if labels <= node.labels.items()] == nodes


def test_names_and_comments_forge_nothing(slurm, hand):
    name = "a|b\n9|9|RUNNING|$(touch x)\n     Nodes=n1 CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:3)"
    job = slurm.sbatch("--gres=gpu:2", f"--job-name={name}", "--comment=\nAdminComment=tranche=1|")
    assert hand.arrival(job).name == name
    assert list(hand.offered()) == [job]
    stay = hand.driver.journal.stays[hand.run(job, "n1").attempt]
    gpus = [GpuActivity("", str(index), "", "n1", 0) for index in range(4)]
    assert [hand.driver.holds(stay, "n1", gpu) for gpu in gpus] == [True, True, False, False]
    assert hand.driver.holds(stay, "n1", replace(gpus[3], slurm_job=job))
    assert not hand.driver.holds(stay, "n1", replace(gpus[0], slurm_job="0"))


def test_a_job_is_offered_only_once_it_is_eligible(slurm, hand):
    first = slurm.sbatch(GPU, script="true")
    after, never = slurm.sbatch(GPU, f"-dafterok:{first}"), slurm.sbatch(GPU, f"-dafternotok:{first}")
    later, held = slurm.sbatch(GPU, "--begin=now+1hour"), slurm.sbatch(GPU, "--hold")
    hand.arrival(first)
    assert list(hand.offered()) == [first]
    hand.end(hand.start(first, "n1"))
    slurm.run("scontrol", "release", held, user=USER)
    hand.arrival(held)
    assert hand.offered().keys() == {after, held}
    assert {slurm.show(job, "State") for job in (never, later, held)} == {"PENDING"}
    hand.run(after, "n1")


def test_an_array_arrives_task_by_task_within_its_limit(slurm, hand):
    array = slurm.sbatch(GPU, "--array=1-7:2%2", script="sleep $((SLURM_ARRAY_TASK_ID == 1 ? 0 : 600))")
    key = hand.arrival(f"{array}_3").key
    assert hand.offered().keys() == {f"{array}_1", f"{array}_3"}
    hand.run(f"{array}_3", "n2")
    assert hand.end(hand.start(f"{array}_1", "n1")).kind == "ended"
    assert hand.offered().keys() == {f"{array}_3", f"{array}_5"}
    assert hand.offered()[f"{array}_3"].key == key
    assert slurm.show(f"{array}_5", "State") == "PENDING"


@pytest.mark.parametrize("options", [["--gpus=6"], ["-n6", "--gpus-per-task=1"], ["-N2", "--gpus-per-node=3"]])
def test_a_gang_gets_the_same_gpus_on_each_chosen_node(slurm, hand, options):
    job = slurm.sbatch(*options)
    assert (hand.arrival(job).replicas, hand.arrival(job).gpus_per_replica) == (2, 3)
    hand.run(job, "n1", "n2")
    assert slurm.run("sinfo", "-hNO", "GresUsed:0").stdout.count(":3(IDX") == 2


def test_an_end_is_reported_with_slurms_times_and_exit_code(slurm, hand):
    job = slurm.sbatch(GPU, script="sleep 1; exit 3")
    decision = hand.start(job, "n2")
    slurm.until(job, "FAILED")
    end = hand.end(decision)
    assert (end.kind, end.exit_code, end.interrupted, slurm.show(job, "NodeList")) == ("failed", 3, False, "n2")
    assert [f"{at.timestamp():.0f}" for at in (end.started_at, end.at)] == [
        slurm.show(job, field) for field in ("StartTime", "EndTime")
    ]
    assert hand.events(decision)[0].connect.startswith(f"srun --jobid={job} ")
    assert hand.events(decision)[0].native_id == str(job)
    assert not [use for use in hand.driver.uses() if use.key.startswith(f"{job}@")]


def test_a_job_that_its_owner_cancels_is_reported_as_cancelled(slurm, hand):
    decision = hand.run(job := slurm.sbatch(GPU), "n1")
    slurm.run("scancel", job, user=USER)
    assert (hand.end(decision).kind, hand.end(decision).interrupted) == ("cancelled", False)


@pytest.mark.parametrize("starter", ["exec", "srun"])
def test_a_job_that_leaves_on_notice_waits_under_the_same_key_and_runs_again_elsewhere(slurm, hand, starter):
    task = "trap 'sleep 0.5; echo saved; exit 0' TERM; echo on $SLURMD_NODENAME; sleep 600 & wait"
    job = slurm.sbatch(GPU, script=f"{starter} bash -c {shlex.quote(task)}")
    output, before = slurm.work / f"slurm-{job}.out", hand.arrival(job)
    decision = hand.run(job, "n1")
    eventually(lambda: output.exists() and "on n1" in output.read_text())
    hand.driver.give_notice(decision)
    assert hand.end(decision).interrupted
    assert hand.offered()[job] == before
    hand.run(job, "n2")
    eventually(lambda: "on n2" in output.read_text())
    assert "saved" in output.read_text()


def withdraw_once_signalled(slurm, hand, starter, afterwards=""):
    """Its task runs on after the signal, until the file that is returned exists."""
    task = "trap 'echo told' TERM; echo ready; until [ -e go-$SLURM_JOB_ID ]; do sleep 0.1; done; exit 0"
    job = slurm.sbatch(GPU, "--requeue", script=f"{starter} bash -c {shlex.quote(task)}\n{afterwards}")
    output, decision = slurm.work / f"slurm-{job}.out", hand.run(job, "n1")
    eventually(lambda: output.exists() and "ready" in output.read_text())
    hand.driver.give_notice(decision)
    hand.until(lambda: "told" in output.read_text())
    hand.driver.withdraw_notice(decision)
    hand.restart()
    return job, decision, slurm.work / f"go-{job}"


def test_a_job_whose_notice_is_withdrawn_outlives_it_and_ends_by_itself(slurm, hand):
    job, decision, go = withdraw_once_signalled(slurm, hand, "srun")
    hand.driver.journal.stays[decision.attempt].withdrawn_leave_by_s -= 2 * SLOWEST_EXIT_S
    hand.look()
    assert slurm.show(job, "State") == "RUNNING"
    go.touch()
    assert (hand.end(decision).interrupted, slurm.show(job, "State")) == (False, "COMPLETED")


@pytest.mark.parametrize(("starter", "afterwards"), [("exec", ""), ("srun", "sleep 600")])
def test_a_job_or_a_step_that_leaves_after_the_withdrawal_is_requeued(slurm, hand, starter, afterwards):
    job, decision, go = withdraw_once_signalled(slurm, hand, starter, afterwards)
    hand.driver.journal.stays[decision.attempt].withdrawn_leave_by_s -= decision.notice_s
    go.touch()
    assert (hand.end(decision).interrupted, slurm.show(job, "State")) == (True, "PENDING")


@pytest.mark.parametrize(("option", "state"), [("--requeue", "PENDING"), ("--no-requeue", "CANCELLED")])
def test_a_killed_job_is_requeued_if_slurm_can_do_that(slurm, hand, option, state):
    decision = hand.run(job := slurm.sbatch(GPU, option), "n1")
    hand.driver.kill(decision.attempt)
    assert hand.end(decision).interrupted
    assert slurm.show(job, "State") == state


def test_an_observer_reports_every_gpu_job_that_tranche_has_not_already_charged(slurm, hand):
    ours, other = slurm.sbatch(GPU), slurm.sbatch(GPU, "--exclusive", "-wn2")
    hand.run(ours, "n1")
    slurm.run("scontrol", "release", other)
    slurm.until(other, "RUNNING")
    hand.restart(only_observes=True)
    hand.driver.look()
    assert [(use.key.partition("@")[0], use.gpus) for use in hand.driver.uses() if not use.has_ended] == [(other, 4)]


def test_a_job_that_ended_before_its_notice_is_not_run_again(slurm, hand):
    job = slurm.sbatch(GPU, script="true")
    decision = hand.start(job, "n1")
    slurm.until(job, "COMPLETED")
    hand.driver.give_notice(decision)
    end = hand.end(decision)
    assert (end.kind, end.interrupted, slurm.show(job, "State")) == ("ended", False, "COMPLETED")


def test_a_job_that_slurm_does_not_start_is_held_again(slurm, hand):
    hand.restart(start_within_s=0)
    slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=fan")
    job = slurm.sbatch(GPU)
    end = hand.end(hand.start(job, "n1"))
    assert (end.kind, slurm.show(job, "PriorityLong")) == ("deferred", "0")
    assert "did not start it" in end.message
    assert hand.arrival(job).labels == {}


def test_a_job_that_its_owner_requeues_is_held_gets_no_refund_and_arrives_anew(slurm, hand):
    decision = hand.run(job := slurm.sbatch(GPU), "n1")
    slurm.run("scontrol", "requeue", job, user=USER)
    assert slurm.show(job, "PriorityLong") == "0"
    assert hand.end(decision).kind == "ended"
    assert hand.arrival(job).key != decision.job.key


def test_a_job_whose_node_fails_is_lost_and_stays_the_same_job_if_slurm_requeues_it(slurm, hand):
    silent, once = slurm.sbatch(GPU), slurm.sbatch(GPU, "--no-requeue")
    decisions = hand.run(silent, "n2"), hand.run(once, "n2")
    slurm.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=power")
    assert [(end.kind, end.is_requeued) for end in map(hand.end, decisions)] == [("lost", True), ("lost", False)]
    assert hand.run(silent, "n1").job.key == decisions[0].job.key


def test_a_refusal_is_shown_on_the_job_and_a_removal_cancels_it(slurm, hand):
    job, odd, back = slurm.sbatch(GPU), slurm.sbatch(GPU, "-C[old|new]"), slurm.sbatch(GPU)
    array = slurm.sbatch(GPU, "--array=1-3", "--comment=tranche:fre")
    key = hand.arrival(job).key
    hand.driver.turn_away(key, "No “budget”; $(left).")
    hand.until(lambda: "Not queued: No “budget”; $(left)." in slurm.show(job, "admin_comment"))
    assert "counts or brackets" in slurm.show(odd, "admin_comment")
    assert "its comment may have" in slurm.show(array, "admin_comment")
    assert hand.offered().keys() == {job, back}

    hand.driver.remove(key, "It was cancelled.")
    hand.driver.remove(old := hand.arrival(back).key, WITHDRAWN)
    assert slurm.show(job, "State") == "CANCELLED"
    hand.until(lambda: hand.arrival(back).key != old)


def test_a_gpu_job_that_runs_anyway_is_a_use_and_takes_its_gpus(slurm, hand):
    job = slurm.sbatch("--gres=gpu:3", "-wn2")
    slurm.run("scontrol", "release", job)
    slurm.until(job, "RUNNING")
    key = f"{job}@{slurm.show(job, 'StartTime')}"

    def use():
        return next((use for use in hand.driver.uses() if use.key == key), None)

    assert (hand.until(use).gpus, use().payer.user, use().has_ended) == (3, USER, False)
    assert [node.foreign_gpus for node in hand.driver.inventory()] == [0, 3]
    slurm.run("scancel", job)
    hand.until(lambda: use().has_ended)
    assert f"{use().until.timestamp():.0f}" == slurm.show(job, "EndTime")
    assert [node.foreign_gpus for node in hand.driver.inventory()] == [0, 0]


def test_a_job_from_before_the_plugin_is_left_by_an_observer_and_taken_on_by_a_launcher(slurm, hand):
    job = slurm.sbatch(GPU, "--begin=now+1hour")
    slurm.run("scontrol", "update", f"JobId={job}", "AdminComment=old")
    slurm.run("scontrol", "release", job)
    hand.restart(only_observes=True)
    hand.driver.look()
    assert (slurm.show(job, "admin_comment"), slurm.show(job, "PriorityLong") != "0") == ("old", True)
    hand.restart()
    hand.until(lambda: slurm.show(job, "admin_comment").startswith("tranche="))
    assert slurm.show(job, "PriorityLong") == "0"


def test_a_job_submitted_to_tranche_runs_as_its_owner_with_its_words_intact(slurm, hand):
    hand.restart(submit_as_owners=True)
    words, out = ["a b", ":", "$(id)", "'; x"], slurm.work / "words"
    command = [
        "sh",
        "-c",
        f'printf "%s\\n" "$(id -un)" "$NOTE" "$TRANCHE_JOB_ID of $WORLD_SIZE" "$@" > {out}$RANK',
        "-",
        *words,
    ]
    details = {"owner": USER, "project": "a/b", "command": command, "environment": {"NOTE": "`id`"}}
    decision = hand.start(None, "n1", "n1", **details)
    assert hand.end(decision).kind == "ended"
    for rank in range(2):
        assert Path(f"{out}{rank}").read_text().splitlines() == [USER, "`id`", "1 of 2", *words]
    assert not hand.offered()


def test_a_debug_job_without_a_command_outlasts_its_notice_and_gives_a_shell_on_its_gpus(slurm, hand, home):
    hand.run(slurm.sbatch(GPU), "n1")
    decision = hand.run(None, "n1", owner=USER, project="p", job_class="debug", gpus_per_replica=2)
    hand.driver.give_notice(decision)
    hand.until(lambda: hand.driver.journal.stays[decision.attempt].handle.get("is_told"))
    eventually((folder := home / "tranche-jobs/job-1").exists)
    typed = "echo on $CUDA_VISIBLE_DEVICES of $TRANCHE_JOB_ID in $PWD, $(tty); exit\n"
    terminal = "script", "--quiet", "--command", hand.events(decision)[0].connect, "/dev/null"
    assert f"on 1,2 of 1 in {folder}, /dev/pts/" in slurm.run(*terminal, user=USER, script=typed).stdout
    hand.driver.kill(decision.attempt)
    assert hand.end(decision).interrupted


@pytest.mark.parametrize(
    ("as_owners", "details", "why"),
    [
        (False, {}, "--submit-as-owners"),
        (True, {"owner": "root"}, "system account"),
        (True, {"owner": "no such"}, "no Unix user"),
        (True, {"command": []}, "no command"),
        (True, {"image": "ubuntu"}, "without an image"),
        (True, {"environment": {"A;B": ""}}, "environment variable"),
    ],
)
def test_a_job_that_the_launcher_may_not_submit_is_refused(hand, as_owners, details, why):
    hand.restart(submit_as_owners=as_owners)
    end = hand.end(hand.start(None, "n1", **{"owner": USER, "command": ["true"], **details}))
    assert end.kind == "refused"
    assert why in end.message


class Killed(BaseException):
    pass


@pytest.mark.parametrize("is_born_in_slurm", [True, False])
def test_a_launcher_that_dies_after_every_step_runs_a_job_once_and_keeps_it(slurm, hand, monkeypatch, is_born_in_slurm):
    """It dies once after each command that changes Slurm, and after each write to its journal."""
    runs = slurm.work / f"runs-{is_born_in_slurm}"
    script, seen = f"echo run >> {runs}; exec sleep 600", set()
    job = slurm.sbatch(GPU, script=script) if is_born_in_slurm else None
    decision = hand.decision(job, ["n1"], owner=USER, project="p", command=["sh", "-c", script])

    def dying(real, step_of):
        def call(*arguments, **options):
            answer = real(*arguments, **options)
            if (step := step_of(arguments)) is not None and step not in seen:
                seen.add(step)
                raise Killed
            return answer

        return call

    def change(command):
        return None if command[0] in ("squeue", "sdiag") or "show" in command else (*command[:2], len(command))

    def timeless(saved):
        return re.sub(r"\b\d{10}\b", "", repr(saved))

    def survive(action, probe):
        def once():
            with suppress(Killed):
                hand.look()
                action()
                return probe()
            eventually(restart)
            return None

        def restart():
            with suppress(Killed):
                hand.restart(submit_as_owners=True)
                return True

        return eventually(once)

    hand.restart(submit_as_owners=True)
    monkeypatch.setattr(commands, "run", dying(commands.run, change))
    monkeypatch.setattr(Journal, "save", dying(Journal.save, lambda arguments: timeless(arguments[1:])))
    survive(lambda: hand.driver.start(decision), lambda: hand.events(decision) and runs.exists())
    # Short, so that the job ends even if a busy Slurm has not passed the signal on.
    notice = replace(decision, notice_s=20)
    end = survive(lambda: hand.driver.give_notice(notice), lambda: hand.events(decision)[1:])[0]
    assert (end.interrupted, runs.read_text()) == (True, "run\n")
    assert [each.key for each in hand.driver.arrivals()] == [decision.job.key] * is_born_in_slurm
    assert len(slurm.run("squeue", "-h").stdout.splitlines()) == is_born_in_slurm
    assert len(seen) > 8


def test_without_slurm_nothing_is_taken_to_be_gone(slurm, hand, monkeypatch):
    decision = hand.run(slurm.sbatch(GPU), "n1")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(slurm.work))
        with pytest.raises(ClusterError, match="cannot be run"):
            hand.until(lambda: False)
    assert [event.kind for event in hand.events(decision)] == ["started"]
