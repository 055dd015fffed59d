"""Whoever may read a pod learns neither a value of its job's environment nor its token."""

from launchers.sealed_tokens import unseal
from tests.launchers.kubernetes.control_plane import manifest

TOKEN = "tranche_attempt.1.signature"


def test_a_submitted_job_reads_its_values_from_a_secret_that_goes_with_its_pods(bench, kube):
    environment = {"HF_TOKEN": "hunter2 $(HOME)", "EMPTY": "", "TRANCHE_JOB_ID": "another"}
    pods = bench.run(1, "ab", image="trainer", environment=environment, token=TOKEN)
    assert [each for each in ("hunter2", TOKEN) if each in str(pods)] == []
    wanted = environment | {"TRANCHE_JOB_ID": "7", "TRANCHE_ATTEMPT_TOKEN": TOKEN}
    assert all(bench.variables(pod).items() >= wanted.items() for pod in pods)
    [secret] = kube.call("GET", kube.path("Secret"))["items"]
    assert [each["uid"] for each in secret["metadata"]["ownerReferences"]] == [pod["metadata"]["uid"] for pod in pods]
    assert not kube.may("get", "secrets")


def test_each_attempt_of_the_example_job_gets_its_own_token_sealed(bench, kube):
    job, _ = manifest("example-job.yaml")
    arrival = bench.arrive(job)
    for attempt in (1, 2):
        pods = bench.run(attempt, "ab", arrival, token=(token := f"{TOKEN}{attempt}"))
        assert token not in str(pods)
        for variables in map(bench.variables, pods):
            assert unseal(variables["TRANCHE_ATTEMPT_TOKEN"]) == token
        bench.driver.give_notice(bench.decisions[attempt])
        kube.exit(*bench.until(lambda: len(kube.leaving()) == 2 and kube.leaving()), code=143)
        bench.end_of(attempt)
