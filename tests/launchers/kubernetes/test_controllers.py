"""What a Job, a JobSet or a PyTorchJob makes of the things that happen to its pods."""

import pytest

from launchers.kubernetes import endings, gangs
from launchers.kubernetes.progress import Progress, Replica
from tests.installation import eventually
from tests.launchers.kubernetes.control_plane import GPU, a_job, a_pod, a_thing, manifest, owned_by
from tranche.reports import DONE

JOB_NAME = "training.kubeflow.org/job-name"
GIVEN_UP = {"type": "Failed", "status": "True"}


def conditions(job):
    return {each["type"] for each in job["status"].get("conditions", ()) if each["status"] == "True"}


def replica_of(job, kind):
    """As the training operator makes it."""
    template, name = job["spec"]["pytorchReplicaSpecs"][kind]["template"], job["metadata"]["name"]
    place = {"training.kubeflow.org/replica-type": kind.lower(), "training.kubeflow.org/replica-index": "0"}
    labels = template["metadata"]["labels"] | place | {JOB_NAME: name}
    metadata = template["metadata"] | {"name": f"{name}-{kind.lower()}-0", "labels": labels}
    return owned_by(job, a_thing("Pod", "", metadata=metadata, spec=template["spec"]))


@pytest.mark.parametrize(
    ("first", "second", "is_done"),
    [
        ({"said_done": True}, {}, True),
        ({"said_done": True}, {"has_succeeded": False}, False),
        ({"has_finished": True}, {}, False),
        ({"has_finished": True}, {"has_finished": True}, True),
    ],
)
def test_one_replica_speaks_for_a_gang_of_which_none_was_cut_short(first, second, is_done):
    replicas = [Replica("p", "a", **{"has_succeeded": True} | each) for each in (first, second)]
    assert Progress(0, replicas=replicas).is_done is is_done


def test_a_job_that_is_done_during_its_notice_completes_and_does_not_run_again(bench, kube):
    bench.run(1, "ab", bench.arrive(a_job("train")))
    bench.driver.give_notice(bench.decisions[1])
    first, second = kube.leaving()
    kube.exit(first, message=DONE)
    bench.catch_up()
    bench.restart()
    kube.exit(second)
    end = bench.end_of(1)
    assert (end.kind, end.exit_code, end.interrupted) == ("ended", 0, False)
    bench.restart()
    bench.until(lambda: bench.driver.arrivals() or "Complete" in conditions(kube.job("train")))
    assert (bench.driver.arrivals(), kube.bound("train")) == ([], [])


def test_only_the_task_of_a_sweep_that_is_done_is_spared(bench, kube):
    kube.create(a_job("sweep", labels={}))
    for attempt, arrival in enumerate(bench.until(lambda: len(found := bench.driver.arrivals()) == 2 and found)):
        bench.run(attempt, "ab"[attempt], arrival)
    for decision in bench.decisions.values():
        bench.driver.give_notice(decision)
    saved, done = kube.leaving()
    kube.exit(saved), kube.exit(done, message=DONE)
    assert [bench.event(attempt, "ended").interrupted for attempt in (0, 1)] == [True, False]
    bench.until(lambda: "Succeeded" in [pod["status"]["phase"] for pod in kube.pods()])
    assert [(pod["metadata"]["name"][:7], pod["status"]["phase"]) for pod in kube.pods()] == [
        ("sweep-0", "Pending"),
        ("sweep-1", "Succeeded"),
    ]
    assert bench.offer("sweep").key == bench.decisions[0].job.key


def test_a_pod_that_finishes_just_before_its_notice_is_left_to_its_job(bench, kube):
    kube.exit(*bench.run(1, "a", bench.arrive(a_job("train", 1))))
    bench.driver.give_notice(bench.decisions[1])
    assert not bench.end_of(1).interrupted
    assert [len(pod["metadata"]["ownerReferences"]) for pod in kube.pods()] == [1]


def test_a_rule_that_fails_a_job_on_an_exit_code_does_not_see_a_preemption(bench, kube):
    policy = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}]}
    arrival = bench.arrive(a_job("train", 1, podFailurePolicy=policy))
    bench.run(1, "a", arrival)
    bench.driver.give_notice(bench.decisions[1])
    [pod] = kube.leaving()
    # The kubelet has reported the exit, and has not removed the pod yet.
    kube.exit(pod | {"metadata": {"name": pod["metadata"]["name"]}}, code=143)
    assert bench.end_of(1).interrupted
    bench.run(2, "a", arrival)
    assert not conditions(kube.job("train"))


def test_the_example_job_outlives_an_eviction_and_a_rejection_that_the_launcher_does_not_see(bench, kube):
    evicted, rejected = bench.run(1, "ab", bench.arrive(manifest("example-job.yaml")[0]), token="t")
    assert bench.variables(evicted)["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "300"
    kube.set_status(evicted, conditions=[{"type": "DisruptionTarget", "status": "True"}])
    # A Job waits for some time after a failure before it replaces the pod.
    kube.exit(evicted, code=137, ago_s=600)
    long_ago = [{"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}]
    kube.reject(rejected, f"OutOf{GPU}", conditions=long_ago)
    eventually(lambda: len(kube.pods()) == 4 or conditions(kube.job("train")))
    assert not conditions(kube.job("train"))


def test_tranche_reports_a_retry_only_if_a_job_without_a_failure_policy_makes_one(bench, kube, monkeypatch):
    """The launcher is away while the cluster ends these pods, so each Job counts that."""
    monkeypatch.setattr(gangs, "REPLACED_WITHIN_S", 0)
    limits = {
        "evicted": {},
        "rejected": {},
        "saved": {"podReplacementPolicy": "Failed"},
        "indexed": {"parallelism": 1, "completions": 2, "backoffLimit": None, "backoffLimitPerIndex": 0},
        "patient": {"backoffLimit": 1},
    }
    kube.create(*(a_job(name, 1, 1, **spec) for name, spec in limits.items()))
    for attempt, name in enumerate(limits):
        bench.start(attempt, "a", bench.offer(name))
    evicted, rejected, saved, indexed, patient = (kube.bound(name)[0] for name in limits)
    kube.run(evicted, saved, indexed, patient)
    bench.catch_up()
    for pod in evicted, indexed, patient:
        kube.set_status(pod, conditions=[{"type": "DisruptionTarget", "status": "True"}])
        kube.exit(pod, code=137)
    kube.reject(rejected, f"OutOf{GPU}")
    kube.drain(saved)
    kube.exit(*kube.leaving())
    eventually(lambda: all(kube.job(name)["status"].keys() & {"failed", "succeeded"} for name in limits))
    ends = [bench.event(attempt, "ended", "failed", "refused") for attempt in range(len(limits))]
    assert [(end.kind, end.interrupted) for end in ends] == [
        *[("failed", False)] * 2,
        ("ended", False),
        ("failed", False),
        ("ended", True),
    ]
    assert ("BackoffLimitExceeded" in ends[0].message, len(kube.pods("evicted"))) == (True, 1)
    # It keeps its place while its Job backs off, and no longer than that Job lasts.
    bench.catch_up()
    keys = {decision.job.key for decision in bench.decisions.values()}
    assert [each.name for each in bench.driver.arrivals() if each.key in keys] == ["patient"]
    kube.call("DELETE", kube.path("Job", "patient", "batch/v1"), propagationPolicy="Background")
    bench.until(lambda: keys.isdisjoint(each.key for each in bench.driver.arrivals()))


def test_a_controller_that_gives_up_just_after_its_pod_was_taken_is_waited_for(bench, kube, monkeypatch):
    monkeypatch.setattr(endings, "COUNTED_WITHIN_S", 600)
    job = kube.create(a_thing("PyTorchJob", "torch"))
    [pod] = bench.run(1, "a", bench.arrive(owned_by(job, a_pod("torch-0"))))
    kube.set_status(pod, phase="Failed", conditions=[{"type": "DisruptionTarget", "status": "True"}])
    bench.until(lambda: not kube.pods())
    kube.call("PUT", kube.path_for(job, "torch"), kube.get(job) | {"status": {"conditions": [GIVEN_UP]}})
    monkeypatch.setattr(endings, "COUNTED_WITHIN_S", 0)
    assert (bench.end_of(1).kind, bench.driver.arrivals()) == ("failed", [])


def test_a_pod_that_the_cluster_fails_is_taken_from_its_controller_and_the_job_keeps_its_place(bench, kube):
    job = kube.create(a_thing("PyTorchJob", "torch"))
    arrival = bench.arrive(owned_by(job, a_pod("torch-0")))
    bench.start(1, "a", arrival)
    kube.reject(*kube.bound(), "NodeShutdown")
    assert (bench.end_of(1).kind, kube.pods()) == ("refused", [])
    kube.create(owned_by(job, a_pod("torch-0")))
    bench.catch_up()
    assert bench.offer("torch") == arrival


def test_a_job_that_has_said_nothing_is_requeued_after_a_loss_and_is_a_new_job_after_a_drain(bench, kube):
    job = kube.create(a_thing("PyTorchJob", "torch"))
    arrival = bench.arrive(owned_by(job, a_pod("torch-0")))
    kube.reject(*bench.run(0, "a", arrival, resumable=False), "UnexpectedAdmissionError")
    end = bench.end_of(0)
    assert (end.kind, end.is_requeued) == ("lost", True)
    kube.create(owned_by(job, a_pod("torch-0")))
    [pod] = bench.run(1, "a", arrival, resumable=False)
    kube.set_status(pod, phase="Failed", conditions=[{"type": "DisruptionTarget", "status": "True"}])
    assert bench.end_of(1).interrupted
    kube.create(owned_by(job, a_pod("torch-0")))
    assert bench.offer("torch").key != arrival.key


def test_a_pytorchjob_never_sees_its_pods_leave_and_is_woken_to_replace_them(bench, kube):
    job = kube.create(*manifest("../../examples/kubernetes/pytorchjob.yaml"))
    replicas = [replica_of(job, kind) for kind in ("Master", "Worker")]
    arrival = bench.arrive(*replicas)
    bench.run(1, "ab", arrival)
    bench.driver.give_notice(bench.decisions[1])
    ties = [("ownerReferences" in pod["metadata"], JOB_NAME in pod["metadata"]["labels"]) for pod in kube.leaving()]
    assert ties == [(False, False)] * 2
    kube.exit(*kube.leaving())
    assert bench.end_of(1).interrupted
    bench.until(lambda: kube.get(job)["metadata"].get("annotations"))
    assert "not replaced" in bench.offer("train", lambda each: each.waits_for).waits_for
    kube.create(*replicas)
    assert bench.offer("train") == arrival
    bench.driver.remove(arrival.key, "Cancelled by ada.")
    assert kube.get(job)["spec"] == job["spec"] | {"runPolicy": {"suspend": True}}


def test_a_cancelled_job_is_suspended_at_the_top_unless_that_has_other_jobs(bench, kube):
    trainer = kube.create(a_thing("TrainJob", "trainer"))
    sets = kube.create(owned_by(trainer, a_thing("JobSet", "made"))), kube.create(a_thing("JobSet", "plain"))
    shared = kube.create(a_thing("JobSet", "shared"))
    owners = {"made": sets[0], "plain": sets[1], "one": shared, "other": shared}
    kube.create(*(owned_by(owner, a_job(name, 1)) for name, owner in owners.items()))
    for arrival in [bench.offer(name) for name in owners][:3]:
        bench.driver.remove(arrival.key, "Cancelled by ada.")
    suspended = [kube.get(each).get("spec", {}).get("suspend", False) for each in (trainer, *sets, shared)]
    assert suspended == [True, False, True, False]
    assert "Cancelled by ada." in bench.reason_on("one")
