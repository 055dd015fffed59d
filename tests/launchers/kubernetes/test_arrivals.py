import pytest

from launchers.kubernetes import gangs
from launchers.kubernetes.pods import read_pod
from launchers.protocol import WITHDRAWN, Payer, ScopeKind
from tests.launchers.kubernetes.control_plane import a_job, a_pod, manifest

PAIR = {"gang": "pair", "gang-size": 2}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def read(pod):
    """As the API server would hand it out."""
    for container in pod["spec"]["containers"]:
        container["resources"]["requests"] |= container["resources"]["limits"]
    return read_pod(pod | {"metadata": pod["metadata"] | {"namespace": "team", "uid": "1"}})


def node_affinity(*rules):
    terms = [
        {"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]} for operator, values in rules
    ]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("45s", 45), ("1h30m", 5400), ("2d", 172_800)])
def test_a_minimum_runtime_has_a_unit(text, seconds):
    assert read(a_pod("p", labels={"min-runtime": text})).terms.min_runtime_s == seconds


@pytest.mark.parametrize(
    ("details", "why"),
    [
        ({"labels": {"min-runtime": ""}}, "Write it as"),
        ({"labels": {"min-runtime": "90"}}, "Write it as"),
        ({"labels": {"gang": "pair"}}, "both labels"),
        ({"labels": {"gang": "pair", "gang-size": 0}}, "between 1 and"),
        ({"labels": {"priority": "high"}}, "whole number"),
        ({"labels": {"class": "urgent"}}, "is one of"),
        ({"gpus": 0}, "no whole GPU"),
        ({"gpus": 0, "labels": PAIR, "requests": {"nvidia.com/mig-1g.10gb": 1}}, "no whole GPU"),
        ({"requests": {"memory": "1e400"}}, "cannot be read"),
        ({"labels": {"time-limit": "0"}}, "cannot be 0"),
        ({"affinity": node_affinity(("In", ["east"])), "nodeSelector": {"zone": "west"}}, "two values"),
        ({"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}}, "anti-affinity"),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, "topology spread"),
    ],
)
def test_what_cannot_be_honoured_is_named(details, why):
    pod = read(a_pod("p", **details))
    assert (pod.terms, why in pod.problem) == (None, True)


@pytest.mark.parametrize(("setup_cpus", "cpu_millis"), [(1, 5250), (8, 9250)])
def test_a_pod_needs_its_peak_with_sidecars_and_overhead(setup_cpus, cpu_millis):
    sidecar = {"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}
    setup = {"name": "setup", "resources": {"requests": {"cpu": setup_cpus}}}
    pod = a_pod("p", requests={"cpu": "4"}, initContainers=[sidecar, setup], overhead={"cpu": "250m"})
    assert read(pod).requests["cpu"] == cpu_millis


def test_the_example_job_arrives_as_one_resumable_gang(bench, kube):
    arrival = bench.arrive(*manifest("example-job.yaml"))
    assert arrival.payer == Payer(ScopeKind.NAMESPACE, kube.namespace, project="language.pretraining")
    assert (arrival.replicas, arrival.gpus_per_replica, arrival.cpu_millis, arrival.memory_mib) == (
        2,
        8,
        16_000,
        65_536,
    )
    assert (arrival.name, arrival.min_runtime_s, arrival.resumable) == ("train", 3600, True)


def test_a_bare_pod_cannot_resume_and_leaves_its_minimum_runtime_to_the_contract(bench):
    details = {"labels": {"priority": "minus-5"}, "affinity": node_affinity(("In", ["east"]))}
    arrival = bench.arrive(a_pod("solo", nodeSelector={"disk": "ssd"}, **details))
    assert (arrival.resumable, arrival.min_runtime_s, arrival.job_class, arrival.priority) == (False, None, "", -5)
    assert arrival.labels == {"disk": "ssd", "zone": "east"}


def test_a_gang_arrives_only_when_whole_and_keeps_its_key_over_a_restart(bench, kube):
    kube.create(a_pod("pair-0", labels=PAIR), a_pod("gated", schedulingGates=[{"name": "later"}]))
    assert "waits for all of its 2 pods" in bench.reason_on("pair-0")
    assert bench.driver.arrivals() == []
    arrival = bench.arrive(a_pod("pair-1", labels=PAIR))
    bench.until(lambda: "queued" in bench.reason_on("pair-0"))
    bench.restart()
    assert bench.driver.arrivals() == [arrival]
    kube.call("DELETE", kube.path("Pod", "pair-1"))
    bench.until(lambda: not bench.driver.arrivals())
    assert bench.arrive(a_pod("pair-1", labels=PAIR)).key != arrival.key


def pod_of(job, name, labels=PAIR):
    pod = a_pod(name, labels=labels)
    owner = {"apiVersion": "example.org/v1", "kind": "Training", "name": job, "uid": job, "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}


def names_by_gang(bench):
    return sorted([pod.name for pod in bench.driver._gangs.pods(each.key)] for each in bench.driver.arrivals())


def test_two_jobs_with_one_gang_label_are_two_gangs_however_their_pods_interleave(bench, kube, monkeypatch):
    monkeypatch.setattr(gangs, "SETTLED_AFTER_S", 600)
    kube.create(pod_of("first", "p1"), pod_of("second", "p2"))
    bench.catch_up()
    kube.create(pod_of("second", "p3"), pod_of("first", "p4"))
    bench.until(lambda: len(bench.driver.arrivals()) == 2)
    assert names_by_gang(bench) == [["p1", "p4"], ["p2", "p3"]]


def test_a_leader_and_a_worker_of_different_controllers_are_one_gang(bench, monkeypatch):
    monkeypatch.setattr(gangs, "SETTLED_AFTER_S", 0.1)
    assert bench.arrive(pod_of("leader", "p1"), pod_of("worker", "p2")).replicas == 2


def test_pods_that_disagree_or_are_mislabelled_are_told_so_and_hold_up_nobody(bench, kube):
    pair = a_pod("pair-0", labels=PAIR), a_pod("pair-1", labels=PAIR | {"priority": 1})
    odd = a_pod("typo", labels={"min-runtime": "1x"}), a_pod("head", 0, labels={"gang": "alone", "gang-size": 1})
    assert bench.arrive(*pair, *odd, a_pod("fine")).name == "fine"
    assert "asks for no GPU" in bench.reason_on("head")
    assert "differ" in bench.reason_on("pair-1")
    assert "min-runtime" in bench.reason_on("typo")
    kube.call("PATCH", kube.path("Pod", "typo"), {"metadata": {"labels": {"tranche/min-runtime": "1h"}}})
    bench.until(lambda: len(bench.driver.arrivals()) == 2)


def test_a_refusal_shows_on_the_pod_even_where_the_launcher_may_not_schedule(bench, kube):
    kube.call("DELETE", kube.path("RoleBinding", "tranche-schedule", "rbac.authorization.k8s.io/v1"))
    bench.driver.turn_away(bench.arrive(a_pod("solo")).key, "The namespace is mapped to no project.")
    assert bench.reason_on("solo") == "The namespace is mapped to no project."
    [event] = kube.call("GET", kube.path("Event"))["items"]
    assert (event["involvedObject"]["name"], event["message"]) == ("solo", "The namespace is mapped to no project.")


def test_what_has_ended_in_tranche_is_deleted_or_suspended(bench, kube):
    for arrival in bench.arrive(a_pod("solo")), bench.arrive(a_job("train")):
        bench.driver.remove(arrival.key, "Cancelled by ada.")
    bench.until(lambda: not kube.pods())
    job = kube.job("train")
    assert (job["spec"]["suspend"], job["metadata"]["annotations"]["tranche/ended"]) == (True, "Cancelled by ada.")
    assert bench.driver.arrivals() == []


def test_a_pod_whose_label_is_changed_and_changed_back_arrives_anew(bench, kube):
    first = bench.arrive(a_pod("solo", labels={"priority": 1}))
    for priority in (2, 1):
        kube.call("PATCH", kube.path("Pod", "solo"), {"metadata": {"labels": {"tranche/priority": str(priority)}}})
        bench.catch_up()
    bench.driver.remove(first.key, WITHDRAWN)
    [again] = bench.until(bench.driver.arrivals)
    bench.restart()
    assert (again.key != first.key, again.priority, bench.driver.arrivals()) == (True, 1, [again])


def test_ending_one_pod_of_a_sweep_leaves_the_others_queued(bench, kube):
    kube.create(a_job("sweep", labels={}))
    first, second = bench.until(lambda: len(found := bench.driver.arrivals()) == 2 and found)
    bench.driver.remove(first.key, "Cancelled by ada.")
    bench.restart()
    assert (bench.driver.arrivals(), kube.job("sweep")["spec"]["suspend"]) == ([second], False)
    assert "Cancelled by ada." in bench.reason_on("sweep-0")


def test_a_preempted_job_whose_pods_never_come_back_is_cancelled_or_withdrawn(bench, kube, monkeypatch):
    monkeypatch.setattr(gangs, "REPLACED_WITHIN_S", 0)
    for attempt, thing in enumerate([a_job("deleted", 1), pod_of("other", "p", {})]):
        bench.run(attempt, "ab"[attempt], bench.arrive(thing))
    for decision in bench.decisions.values():
        bench.driver.give_notice(decision)
    kube.call("DELETE", kube.path("Job", "deleted", "batch/v1"), propagationPolicy="Background")
    kube.exit(*kube.leaving())
    ends = [bench.event(attempt, "ended", "cancelled") for attempt in (0, 1)]
    assert [(end.kind, end.interrupted) for end in ends] == [("cancelled", False), ("ended", True)]
    bench.until(lambda: not bench.driver.arrivals())


def test_a_toleration_counts_only_for_the_value_and_effect_that_it_names(bench, kube):
    kube.add_node("c", taints=[{"key": "team", "value": "red", "effect": "NoSchedule"}])
    kube.add_node("d", taints=[{"key": "team", "value": "blue", "effect": "NoSchedule"}])
    kube.add_node("e", taints=[{"key": "spot", "effect": "NoExecute"}, {"key": "old", "effect": "PreferNoSchedule"}])
    bench.catch_up()

    def open_to(name, *tolerations):
        tolerated = set(bench.arrive(a_pod(name, tolerations=tolerations)).tolerations)
        return "".join(node.name for node in bench.driver.inventory() if tolerated >= set(node.taints))

    assert open_to("red", {"key": "team", "value": "red"}, {"key": "spot", "effect": "NoSchedule"}) == "abc"
    assert open_to("spot", {"key": "spot", "operator": "Exists"}) == "abe"
    assert open_to("any", {"operator": "Exists"}) == "abcde"
