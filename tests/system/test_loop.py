"""The whole loop in real processes: command line, web, Celery worker, database and emulated launcher."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil

from launchers.client import ApiError
from tests.installation import eventually


def submit(served, *options):
    done = served.tranche("submit", "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["job"]["id"]


def reaches(served, job, state):
    return eventually(lambda: (found := served.api.call("GET", f"jobs/{job}"))["state"] == state and found)


def has_started(served, job):
    return eventually(lambda: any(each["started_at"] for each in served.api.call("GET", f"jobs/{job}")["attempts"]))


def test_a_job_from_the_command_line_starts_is_preempted_resumes_and_is_charged(served):
    served.start_launcher(served.launcher_token)
    free = submit(served, "--project=a", "--gpus=8", "--min-runtime=0", "--", "sleep", "8")
    has_started(served, free)
    paid = served.api.call("POST", "jobs", {"project": "b", "gpus_per_replica": 4, "command": ["sleep 2"]})["job"]["id"]

    assert [each["outcome"] for each in reaches(served, free, "completed")["attempts"]] == ["preempted", "completed"]
    assert f"job {paid}" in served.tranche("why", free).stdout
    used = {each["account"]: each["used_gpu_seconds"] for each in json.loads(served.tranche("budget", "--json").stdout)}
    cost = 8 + served.api.call("GET", f"jobs/{paid}")["reservation_gpu_seconds"]
    assert used == {"": cost, "a": 0, "b": cost}
    assert served.tranche("jobs", "--all").stdout.count("completed") == 2
    assert "all agree" in served.tranche("check-ledger").stdout

    served.python("from budgets.models import Budget; Budget.objects.update(charged_gpu_seconds=1)")
    check = served.tranche("check-ledger")
    assert (check.returncode, f"its entries add up to {cost}" in check.stdout) == (1, True)


def test_work_goes_on_and_is_charged_once_when_worker_and_launcher_are_killed_and_a_replaced_launcher_stops(served):
    launcher = served.start_launcher(served.launcher_token)
    first = submit(served, "--project=a", "--gpus=8", "--", "sleep", "3")
    has_started(served, first)
    launcher.kill()
    [worker] = [
        each for each in psutil.Process(served.server.pid).children() if "--queues=scheduling" in each.cmdline()
    ]
    worker.kill()
    second = submit(served, "--project=b", "--gpus=8", "--", "sleep", "1")
    launcher = served.start_launcher(served.launcher_token)
    attempts = [reaches(served, job, "completed")["attempts"] for job in (first, second)]
    assert [[each["charged_gpu_seconds"] for each in job] for job in attempts] == [[24], [8]]

    served.start_launcher(served.launcher_token)
    assert launcher.wait(60) == 1
    assert "another launcher or an operator has taken over" in served.log.read_text()


def test_requests_that_race_cannot_over_commit_repeat_a_job_or_start_it_twice(served):
    def attempt(*args, **options):
        try:
            return served.api.call(*args, **options)
        except ApiError as error:
            assert "over-committed" in str(error)  # noqa: PT017

    served.api.call("POST", "clusters", {"name": "b200", "nodes": 1})
    other = served.api.call("POST", "tokens", {"name": "test", "cluster": "b200"})["secret"]
    served.start_launcher(f"{served.launcher_token} {other}")
    key = {"cluster": "h100", "period": served.api.call("GET", "periods")[1]["name"]}
    job = {"project": "a", "clusters": ["h100", "b200"], "command": ["sleep 1"]}
    with ThreadPoolExecutor(8) as pool:
        budgets = [key | {"budgets": [{"account": name, "gpu_hours": 10_000}]} for name in "abababab"]
        list(pool.map(lambda body: attempt("POST", "budgets", body), budgets))
        made = list(pool.map(lambda n: attempt("POST", "jobs", job, idempotency_key=str(n // 2)), range(48)))
    assert served.api.call("GET", "budgets", **key)[0]["budget_gpu_seconds"] == 10_000 * 3600
    ids = {each["job"]["id"] for each in made}
    assert [len(reaches(served, each, "completed")["attempts"]) for each in ids] == [1] * 24
    assert served.tranche("check-ledger").returncode == 0
