import json
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launchers import sealed_tokens
from portal.auth import attempt_tokens
from portal.cli.following import lines_after
from scheduling.models import Job
from tests.lab import HOUR
from tranche import Client, logins, report_checkpoint


def test_flags_win_over_a_file_and_an_old_job_gives_what_is_left_out(tranche, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "gpus: 2\nmin_runtime: 1.5h\nmemory: 1.5G\nenv: {A: 1, B: 2}\ncommand: echo 'a b'"
    )
    tranche("submit", "-f", tmp_path / "job.yaml", "--gpus", 4, "--env", "B=3")
    first = Job.objects.get()
    assert (first.gpus, first.min_runtime_s, first.memory_mib) == (4, 5400, 1536)
    assert (first.environment, first.command) == ({"A": "1", "B": "3"}, ["echo", "a b"])
    again = json.loads(tranche("submit", "--like", first.pk, "--preset", "free", "--json"))["job"]
    assert (again["gpus"], again["job_class"], Job.objects.last().command) == (4, "free", first.command)


def test_one_more_variable_or_label_keeps_the_others_of_the_job_that_is_replaced(lab, tranche):
    lab.cluster.nodes.update(labels={"rack": "a"})
    old = lab.submit(actor=lab.researcher, environment={"KEY": "secret", "LR": "1"}, labels={"rack": "a"})
    tranche("submit", "--replace", old.pk, "--env", "DEBUG=1")
    new = Job.objects.last()
    assert (new.environment, new.labels) == ({"KEY": "secret", "LR": "1", "DEBUG": "1"}, {"rack": "a"})
    tranche("submit", "--like", old.pk, "--sweep", "LR=2", "--label", "")
    new = Job.objects.last()
    assert (new.environment, new.labels) == ({"KEY": "secret", "LR": "2", "TRANCHE_ARRAY_INDEX": "0"}, {})


def test_a_dry_run_names_the_flags_that_would_start_it_sooner_and_they_do(lab, tranche):
    lab.open_window(3, 9)
    said = tranche("submit", "--dry-run", "--min-runtime", "8:00:00")
    assert ("in about 9 h" in said, Job.objects.count()) == (True, 0)
    assert "at once" in tranche("submit", "--dry-run", *said.split()[-2:])


def test_a_mistake_gives_one_line_that_names_it(lab, tranche):
    for arguments, cause in [
        (["submit", "-p", "language/pretrainig"], "Did you mean language/pretraining?"),
        (["jobs", "-p", "evals"], "Did you mean language/evals?"),
        (["submit", "--min-runtime", "90"], "--min-runtime: “90” is not a duration"),
        (["submit", "--memory", "64"], "Give a unit, like 512M or 64G"),
        (["submit", "-f", "nowhere.yaml"], "Cannot read nowhere.yaml"),
        (["queue", "-c", "h10"], "h100"),
        (["why", "99"], "There is no job 99."),
        (["jobs", "--array", "99"], "There is no array 99."),
        (["submit", "--sweep", "lr=1", "--sweep", "lr=2"], "--sweep: lr is given twice"),
        (["submit", "-e", "A=1", "-e", "A=2"], "--env: A is given twice"),
        (["submit", "--preset", "debug", "--class", "batch"], "The preset debug is no batch job"),
        (["submit", "--", "cd x; cmd >log"], "is not a program"),
        (["renew", "1", "99999999w"], "99999999w"),
        (["cancel"], "Name some jobs"),
    ]:
        said = tranche(*arguments, status=1)
        assert (cause in said, said.count("\n")) == (True, 1), said
    lab.wait(days=31)
    assert tranche("jobs", status=4).startswith("error: This token expired on 2027-01-31. Run `tranche login")


def test_an_array_is_listed_held_released_and_cancelled_with_honest_statuses(lab, tranche):
    array = json.loads(tranche("submit", "--sweep", "LR=1,2,3", "--gpus", 8, "--hold", "--json"))["job"]["array"]
    assert "(array of 3)  3 held  batch    24" in tranche("jobs")
    assert tranche("jobs", "--array", array).count("held") == 3
    assert tranche("release", "--array", array) == "Released 3 jobs.\n"
    lab.cycle()
    assert f"Not changed: job {array} (running)" in tranche("hold", array, array + 2, status=1)
    tranche("change", "--array", array, "--priority", 7)
    tranche("release", array + 2)
    assert [each["details"]["priority"] for each in json.loads(tranche("queue", "--json"))] == [7]
    tranche("cancel", array + 2)
    assert "nobody is waiting" in tranche("queue")
    assert "was cancelled" in tranche("watch", array + 2, status=5)


def test_why_says_who_gained_why_it_waits_and_which_command_helps(lab, tranche):
    job = lab.run(actor=lab.researcher, replicas=2, gpus=8, min_runtime_s=0)
    rival = lab.submit(lab.detection, gpus=8)
    lab.cycle()
    lab.report(job, "ended", interrupted=True, log="step 1\n\x1b[2Jstep 2\n")
    lab.cycle()
    waiting, _, stopped = tranche("why", job.pk).partition("Why was it stopped?")
    assert "free jobs wait for idle ones" in waiting
    assert ("tranche upgrade" in waiting, f"tranche upgrade {job.pk} 1h" in stopped) == (False, True)
    assert f"job {rival.pk} of vision/detection" in stopped.splitlines()[1]
    assert tranche("logs", job.pk) == "step 1\n [2Jstep 2\n"
    assert "only for the members" in tranche("logs", rival.pk, status=1)
    assert f"It replaces job {job.pk}" in tranche(*waiting.split("tranche ")[-1].split())
    assert [each.attempt.job.gpus for each in lab.cycle()] == [8]


def test_a_flag_drops_from_a_file_only_what_it_contradicts(tranche, tmp_path):
    (tmp_path / "job.yaml").write_text("min_runtime: 90m\nenv: {LR: 1, B: 2}")
    tranche("submit", "-f", tmp_path / "job.yaml", "--preset", "training", "--sweep", "LR=5")
    job = Job.objects.get()
    assert (job.min_runtime_s, job.environment["LR"], job.environment["B"]) == (5400, "5", "2")


def test_budget_shows_ones_own_projects_and_a_session_is_renewed(lab, tranche):
    lab.set_hours({lab.pretraining: 1000, lab.detection: 500})
    assert [line.split()[:2] for line in tranche("budget").splitlines()[1:]] == [["language/pretraining", "1,000"]]
    assert "vision/detection" in tranche("budget", "--all")
    assert "(in 2 h)" in tranche("renew", lab.run(actor=lab.researcher, job_class="session").pk, "2h")


def test_debug_prints_the_way_in_and_gives_the_gpu_back_if_it_is_interrupted(lab, tranche, monkeypatch):
    def start(seconds):
        lab.cycle()
        lab.report(Job.objects.last(), "started", connect="touch pwned")

    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(time, "sleep", start)
    assert "\ntouch pwned\n" in tranche("debug")
    monkeypatch.setattr(time, "sleep", interrupt)
    tranche("debug", "--gpus", 2, status=130)
    assert list(Job.objects.order_by("pk").values_list("job_class", "state")) == [
        ("debug", "running"),
        ("debug", "cancelled"),
    ]


def test_a_login_is_private_goes_only_to_its_own_server_and_ends_with_logout(tranche, monkeypatch):
    secret = os.environ["TRANCHE_TOKEN"]
    monkeypatch.delenv("TRANCHE_TOKEN")
    tranche("login", "--with-token", input="wrong", status=4)
    assert "as researcher" in tranche("login", "--with-token", input=f"{secret}\r\n")
    monkeypatch.delenv("TRANCHE_URL")
    assert (Client().me()["username"], logins.path().stat().st_mode & 0o777) == ("researcher", 0o600)
    assert "not signed in to http://other.example" in tranche("jobs", "--url=http://other.example", status=4)
    tranche("logout")
    assert "revoked" in tranche("jobs", "--url=http://testserver", f"--token={secret}", status=4)


def test_the_shell_completes_projects_and_job_numbers(lab, tranche):
    def completed(words):
        asked = {"_TRANCHE_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return tranche(env=asked, prog_name="tranche").split()

    job = lab.submit(actor=lab.researcher)
    assert completed("tranche submit -p lang") == ["language/pretraining"]
    assert completed("tranche why ") == [str(job.pk)]


def test_a_training_loop_reports_checkpoints_and_is_never_stopped_by_it(lab, tranche, monkeypatch, tmp_path):
    job = lab.run(actor=lab.researcher, min_runtime_s=HOUR)
    assert report_checkpoint() is False
    monkeypatch.setenv("TRANCHE_JOB_ID", str(job.pk))
    for _ in range(3):
        lab.wait(minutes=10)
        assert report_checkpoint() is True
    assert "There were 2 more in the 20 min before." in tranche("why", job.pk)
    monkeypatch.setenv("TRANCHE_TOKEN", "wrong")
    assert report_checkpoint() is False
    monkeypatch.setenv("TRANCHE_CHECKPOINT_FILE", str(tmp_path / "marker"))
    assert (report_checkpoint(), (tmp_path / "marker").exists()) == (True, True)


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_job_reports_its_checkpoints_without_a_persons_token(lab, tranche, monkeypatch, is_sealed):
    attempt = lab.run().attempts.get()
    token = attempt_tokens.token_of(attempt)
    monkeypatch.delenv("TRANCHE_TOKEN")
    if is_sealed:
        key = sealed_tokens.new_key()
        sealed = sealed_tokens.PREFIX + sealed_tokens.seal(token, key.encode())
        for wrong in (sealed, f"{sealed}.{sealed_tokens.new_key()}", f"{sealed}.$(TRANCHE_TOKEN_KEY)"):
            assert attempt_tokens.find_attempt(wrong) is None
        token = f"{sealed}.{key}"
    monkeypatch.setenv("TRANCHE_ATTEMPT_TOKEN", token)
    assert report_checkpoint() is True
    assert lab.report(attempt.job, "ended").checkpointed_at
    assert report_checkpoint() is False


@given(st.lists(st.integers(0, 8), max_size=8))
def test_following_a_log_whose_beginning_is_cut_off_prints_each_line_once(growths):
    log, shown, printed = [], [], []
    for more in growths:
        log += [f"step {len(log) + each}" for each in range(more)]
        tail = "\n".join(log)[-100:].splitlines()
        printed += lines_after(shown, tail)
        shown = tail
    assert printed == log
