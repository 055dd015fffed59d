import shlex
import signal
import ssl
import subprocess
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from formats.dcgm import GpuActivity
from launchers.kubernetes import following, gangs, leaving
from tests.installation import eventually
from tests.launchers.kubernetes.bench import URL, Killed
from tests.launchers.kubernetes.control_plane import GPU, a_job, a_pod, add_bound_claim, timestamp

PAIR = {"gang": "pair", "gang-size": 2}
TEN_MINUTES = timedelta(minutes=10)


def nodes_of(pods):
    return [pod["spec"].get("nodeName") for pod in pods]


def in_state(**state):
    return [{"name": "main", "image": "trainer", "imageID": "", "state": state}]


def graces(kube):
    return [pod["metadata"]["deletionGracePeriodSeconds"] for pod in kube.leaving()]


def test_a_gang_is_bound_by_rank_and_ends_when_its_last_pod_does(bench, kube):
    first, second = bench.run(1, "ba", bench.arrive(a_job("train")))
    assert nodes_of([first, second]) == ["b", "a"]
    assert first["metadata"]["annotations"].items() >= {"tranche/job-id": "7", "tranche/url": URL}.items()
    kube.exit(first)
    bench.catch_up()
    assert [event.kind for event in bench.driver.events()] == ["started"]
    kube.exit(second)
    end = bench.end_of(1)
    assert (end.kind, end.exit_code, end.interrupted) == ("ended", 0, False)
    bench.restart()
    assert (bench.driver.arrivals(), bench.driver.uses()) == ([], [])


@pytest.mark.parametrize("job", [{"completionMode": "NonIndexed"}, {"podReplacementPolicy": "Failed"}])
def test_a_preempted_job_stays_the_same_job_and_its_clean_exit_is_no_success(bench, kube, job):
    arrival = bench.arrive(a_job("train", **job))
    bench.run(1, "ab", arrival)
    bench.driver.give_notice(bench.decisions[1])
    assert graces(kube) == [300, 300]
    bench.restart()
    kube.exit(*kube.leaving())
    assert bench.end_of(1).interrupted
    pods = bench.run(2, "ab", arrival)
    assert bench.driver.arrivals() == [arrival]
    assert not kube.job("train")["status"].keys() & {"succeeded", "failed"}
    kube.exit(*pods)
    assert not bench.end_of(2).interrupted


def test_what_is_left_of_a_gang_that_is_partly_done_arrives_as_a_smaller_job(bench, kube):
    whole = bench.arrive(a_job("train"))
    first, _ = bench.run(1, "ab", whole)
    kube.exit(first)
    bench.catch_up()
    bench.driver.give_notice(bench.decisions[1])
    kube.exit(*kube.leaving())
    assert bench.end_of(1).interrupted
    [rest] = bench.until(bench.driver.arrivals)
    assert (rest.replicas, rest.resumable, rest.key != whole.key) == (1, None, True)
    bench.restart()
    kube.exit(*bench.run(2, "a", rest))
    eventually(lambda: kube.job("train")["status"].get("succeeded") == 2)


def test_a_debug_job_without_a_command_outlasts_its_notice_and_gives_a_shell_once_it_runs(bench, kube):
    bench.start(1, "a", image="trainer", job_class="debug")
    [pod] = kube.bound()
    kube.set_status(
        pod, startTime="2026-01-01T00:00:00Z", initContainerStatuses=in_state(running={"startedAt": timestamp()})
    )
    assert not bench.event(1, "started").connect
    bench.driver.acknowledge(bench.driver.events())
    kube.run(pod)
    kubectl, _, shell = bench.event(1, "started").connect.partition(" -- ")
    assert kubectl == f"kubectl exec -it -n {kube.namespace} {pod['metadata']['name']} -c main"
    assert subprocess.check_output(shlex.split(shell), input=b"echo $0") == b"bash\n"
    with subprocess.Popen(pod["spec"]["containers"][0]["command"]) as container:
        eventually(lambda: psutil.Process(container.pid).name() == "sleep")
        container.terminate(), container.kill()
    assert container.returncode == -signal.SIGKILL


def test_a_kill_cuts_a_notice_short_but_the_gpus_are_held_until_the_kubelet_confirms(bench, kube):
    bench.run(1, "a", bench.arrive(a_pod("solo")))
    bench.driver.give_notice(bench.decisions[1])
    bench.driver.kill(1)
    bench.catch_up()
    assert (graces(kube), [event.kind for event in bench.driver.events()]) == ([1], ["started"])
    kube.exit(*kube.leaving(), code=137)
    assert bench.end_of(1).interrupted
    assert bench.driver.arrivals() == []


def test_one_failed_replica_ends_the_gang_and_its_retry_is_a_new_job(bench, kube):
    arrival = bench.arrive(a_job("train", backoffLimit=1))
    _, second = bench.run(1, "ab", arrival)
    kube.exit(second, code=3, ago_s=10)  # A Job waits for so long before it retries.
    kube.exit(*bench.until(kube.leaving), code=143)
    end = bench.end_of(1)
    assert (end.kind, end.exit_code, end.interrupted) == ("failed", 3, False)
    [retry] = bench.until(bench.driver.arrivals)
    assert retry.key != arrival.key


def test_a_failure_is_blamed_rather_than_the_deletions_with_which_its_job_answers(bench, kube):
    _, second = bench.run(1, "ab", bench.arrive(a_job("train")))
    kube.exit(second, code=3)
    kube.exit(*eventually(kube.leaving), code=143)
    bench.restart()
    assert bench.end_of(1).exit_code == 3


def test_a_failure_comes_with_the_end_of_its_log_and_a_submitted_jobs_log_comes_while_it_runs(bench, kube):
    class Kubelet(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"CUDA out of memory\n")

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(kube.certificate, kube.folder / "apiserver.key")
    with HTTPServer(("127.0.0.1", 0), Kubelet) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        address, port = {"type": "InternalIP", "address": "127.0.0.1"}, {"Port": server.server_port}
        kube.add_node("c", addresses=[address], daemonEndpoints={"kubeletEndpoint": port})
        bench.catch_up()
        kube.exit(*bench.run(1, "c", bench.arrive(a_pod("solo"))), code=1)
        assert bench.end_of(1).log == "CUDA out of memory\n"
        bench.run(2, "c", image="trainer")
        assert bench.event(2, "logged").log == "CUDA out of memory\n"


def test_no_pod_of_a_gang_is_bound_if_one_no_longer_fits(bench, kube):
    arrival = bench.arrive(*(a_pod(f"pair-{rank}", labels=PAIR, requests={"cpu": 8}) for rank in (0, 1)))
    kube.add_node("c", taints=[{"key": "reserved", "effect": "NoSchedule"}])
    kube.add_node("d")
    kube.call("PATCH", kube.path("Node", "d"), {"spec": {"unschedulable": True}})
    kube.create(a_pod("other", 0, nodeName="b", requests={"cpu": 60}))
    bench.catch_up()
    for attempt, (node, why) in enumerate(
        {"b": "too little cpu", "c": "taint reserved", "d": "out of service"}.items()
    ):
        bench.start(attempt, ["a", node], arrival)
        end = bench.end_of(attempt)
        assert (end.kind, why in end.message) == ("deferred", True)
    bench.catch_up()
    assert (nodes_of(kube.pods("pair")), bench.driver.arrivals()) == ([None, None], [arrival])


def test_two_starts_in_one_breath_cannot_overfill_a_node(bench, kube):
    first, second = bench.arrive(a_pod("first", 6)), bench.arrive(a_pod("second", 6))
    bench.start(1, "a", first)
    bench.start(2, "a", second)
    assert f"too little {GPU}" in bench.end_of(2).message
    assert nodes_of(kube.pods()) == ["a", None]


def test_a_pod_that_vanishes_unseen_keeps_the_rest_of_its_gang_unbound(bench, kube):
    arrival = bench.arrive(a_pod("pair-0", labels=PAIR), a_pod("pair-1", labels=PAIR))
    kube.call("DELETE", kube.path("Pod", "pair-1"))
    bench.start(1, "ab", arrival)
    assert bench.end_of(1).started_at is None
    assert nodes_of(kube.pods()) == [None]


def test_a_gang_that_is_bound_only_in_part_is_undone(bench, kube):
    arrival = bench.arrive(a_pod("pair-0", labels=PAIR), a_pod("pair-1", labels=PAIR))

    def delete_the_second(method, path, query):
        if path.endswith("pair-0/binding") and not query:
            kube.call("DELETE", kube.path("Pod", "pair-1"))

    bench.api.after_write = delete_the_second
    bench.start(1, "ab", arrival)
    end = bench.end_of(1)
    assert (end.kind, end.interrupted) == ("failed", False)
    assert [(pod["status"]["phase"], pod["status"]["message"]) for pod in kube.pods()] == [
        ("Failed", end.message.partition(" Nothing replaces")[0])
    ]


@pytest.mark.parametrize("is_submitted", [False, True])
def test_a_launcher_that_is_killed_after_every_write_starts_and_stops_a_gang_once(bench, kube, is_submitted):
    def despite_kills(step, is_done):
        done = set()

        def kill_once(method, path, query):
            # A pod's creation has the same path each time, and is never repeated.
            if (write := (method, path, bool(query), path.endswith("pods") and len(kube.pods()))) not in done:
                done.add(write)
                bench.driver.journal.save = bench.driver.journal.note = lambda *_: None
                raise Killed

        while True:
            try:
                bench.api.after_write = kill_once
                step()
                bench.until(is_done)
                return len(done)
            except Killed:
                bench.restart(look=False)

    arrival = None if is_submitted else bench.arrive(a_job("train"))
    assert despite_kills(lambda: bench.start(1, "ab", arrival, image="trainer"), lambda: len(kube.bound()) == 2) >= 4
    assert nodes_of(kube.pods()) == ["a", "b"]
    kube.run(*kube.bound())
    bench.event(1, "started")
    assert despite_kills(lambda: bench.driver.give_notice(bench.decisions[1]), lambda: len(kube.leaving()) == 2) >= 2
    kube.exit(*kube.leaving())
    assert bench.end_of(1).interrupted
    bench.driver.start(bench.decisions[1])
    bench.catch_up()
    assert kube.bound("t") == []
    assert [each.key for each in bench.driver.arrivals()] == ([arrival.key] if arrival else [])


def test_a_flap_loses_nothing_and_a_dead_node_loses_the_gang_but_not_the_job(bench, kube):
    arrival = bench.arrive(a_job("train"))
    bench.run(1, "ab", arrival)
    kube.set_condition("a", "Ready", "Unknown")
    bench.catch_up()
    assert (bench.node("a").health, kube.leaving()) == ("down", [])
    bench.restart(dead_after_s=0.3)
    [survivor] = bench.until(kube.leaving)
    assert survivor["spec"]["nodeName"] == "b"
    kube.exit(survivor, code=143)
    end = bench.end_of(1)
    assert (end.kind, end.message) == ("lost", "Node a has stopped answering.")
    kube.set_condition("a", "Ready", "True")
    bench.catch_up()
    bench.run(2, "ab", arrival)


def test_nothing_is_lost_while_all_nodes_are_silent_or_a_job_that_cannot_resume_tolerates_it(bench, kube):
    bench.run(1, "a", bench.arrive(a_pod("solo", 1)))
    bench.run(2, "a", bench.arrive(a_pod("patient", 1)), resumable=False)
    kube.set_condition("a", "Ready", "Unknown")
    kube.set_condition("b", "Ready", "Unknown")
    bench.restart(dead_after_s=0)
    assert len(kube.bound()) == 2
    kube.set_condition("b", "Ready", "True")
    assert (bench.end_of(1).kind, len(kube.bound("patient"))) == ("lost", 1)
    # As Kubernetes does when the toleration has run out.
    kube.drain(*kube.bound("patient"))
    assert (bench.end_of(2).kind, kube.pods()) == ("lost", [])


def test_deleting_a_running_pod_cancels_its_job(bench, kube):
    bench.run(1, "a", bench.arrive(a_pod("solo")))
    kube.call("DELETE", kube.path("Pod", "solo"), gracePeriodSeconds=10**6)
    bench.until(lambda: graces(kube) == [300])
    kube.exit(*kube.leaving())
    end = bench.end_of(1)
    assert (end.kind, end.interrupted, bench.driver.arrivals()) == ("cancelled", False, [])


def test_a_drain_interrupts_a_job_without_failing_it_even_if_the_launcher_misses_it(bench, kube):
    [seen], [missed] = bench.run(1, "a", image="trainer"), bench.run(2, "b", image="trainer")
    kube.drain(seen)
    kube.exit(*kube.leaving(), code=143)
    end = bench.end_of(1)
    assert (end.kind, end.interrupted) == ("ended", True)
    kube.call("PATCH", kube.path("Node", "b"), {"spec": {"unschedulable": True}})
    kube.drain(missed)
    kube.exit(*kube.leaving(), code=143)
    bench.restart()
    end = bench.end_of(2)
    assert (end.kind, end.interrupted) == ("ended", True)


def test_a_pod_that_the_kubelet_rejects_is_not_charged_and_is_lost_if_it_had_run(bench, kube):
    bench.start(1, "a", image="trainer")
    kube.reject(*kube.bound(), "Evicted", startTime="2026-01-01T00:00:00Z")
    end = bench.end_of(1)
    assert (end.kind, end.started_at) == ("refused", None)
    kube.reject(*bench.run(2, "a", image="trainer"), "UnexpectedAdmissionError")
    assert bench.end_of(2).kind == "lost"


def test_a_bare_pod_that_cannot_start_stays_as_a_failed_pod_that_says_why(bench, kube, monkeypatch):
    for attempt, name in enumerate(["typo", "unheeded"]):
        bench.start(attempt, "ab"[attempt], bench.arrive(a_pod(name)))
        stuck = in_state(waiting={"reason": "ImagePullBackOff"})
        kube.set_status(*kube.bound(name), startTime=timestamp(1500), containerStatuses=stuck)
    bench.catch_up()
    bench.driver._runs[0].progress.begun_s -= 1500
    monkeypatch.setattr(following, "RUNNING_WITHIN_S", -1)
    bench.until(lambda: [pod["spec"].get("activeDeadlineSeconds") for pod in kube.pods()].count(1) == 2)
    bench.restart()
    # The GPUs are held until the kubelet has acted on the deadline.
    assert (bench.driver.events(), kube.leaving()) == ([], [])
    kube.set_status(*kube.pods("typo"), phase="Failed", reason="DeadlineExceeded")
    end = bench.end_of(0)
    assert (end.kind, "ImagePullBackOff" in end.message, end.at - end.started_at) == ("failed", True, TEN_MINUTES)
    conditions = {each["type"]: each.get("message") for each in kube.pods("typo")[0]["status"]["conditions"]}
    assert "ImagePullBackOff" in conditions["tranche/CouldNotStart"]
    monkeypatch.setattr(leaving, "FAILED_WITHIN_S", -600)
    kube.exit(*bench.until(kube.leaving), code=137)
    assert (bench.end_of(1).kind, len(kube.pods("typo")), bench.driver.arrivals()) == ("failed", 1, [])


def test_an_image_that_cannot_be_pulled_fails_a_submitted_job(bench, kube, monkeypatch):
    bench.start(1, "a", image="mistyped")
    stuck = in_state(waiting={"reason": "ImagePullBackOff"})
    kube.set_status(*kube.bound(), startTime="2026-01-01T00:00:00Z", containerStatuses=stuck)
    bench.catch_up()
    monkeypatch.setattr(following, "RUNNING_WITHIN_S", -1)
    kube.exit(*bench.until(kube.leaving), code=137)
    end = bench.end_of(1)
    assert (end.kind, "ImagePullBackOff" in end.message) == ("failed", True)


def test_a_pod_that_starts_no_container_is_not_charged_and_its_job_is_tried_again_and_then_kept_waiting(
    bench, kube, monkeypatch
):
    monkeypatch.setattr(following, "FIRST_CONTAINER_WITHIN_S", -1)
    monkeypatch.setattr(gangs, "MOST_STALLS", 2)
    arrival = bench.arrive(a_job("train", 1))
    for attempt in (1, 2):
        bench.start(attempt, "a", arrival)
        kube.exit(*bench.until(kube.leaving), code=137)
        end = bench.end_of(attempt)
        assert (end.kind, end.started_at, "No container" in end.message) == ("refused", None, True)
    bench.until(kube.pods)
    bench.until(lambda: "Delete the pods to try again" in bench.reason_on("train"))
    [waiting] = bench.driver.arrivals()
    assert (waiting.key, "No container" in waiting.waits_for) == (arrival.key, True)
    assert "failed" not in kube.job("train")["status"]


def test_a_long_pull_is_charged_for_ten_minutes_and_a_long_init_container_goes_on(bench, kube, monkeypatch):
    bench.start(1, "a", image="trainer")
    bench.driver._runs[1].progress.begun_s -= 1500
    [pod] = kube.bound()
    kube.set_status(pod, startTime=timestamp(1500), containerStatuses=in_state(waiting={"reason": "PodInitializing"}))
    bench.catch_up()
    assert bench.driver.events() == []
    kube.set_status(pod, initContainerStatuses=in_state(running={"startedAt": (ran := timestamp())}))
    assert bench.event(1, "started").at == datetime.fromisoformat(ran) - TEN_MINUTES
    monkeypatch.setattr(following, "FIRST_CONTAINER_WITHIN_S", -1)
    bench.catch_up()
    assert not kube.leaving()


def test_a_submitted_job_becomes_pods_that_find_each_other_and_are_cleared_away(bench, kube):
    add_bound_claim(kube, "data")
    bench.restart()
    details = {"command": ["echo", "$(HOME); rm"], "mounts": ["data:/data:ro"], "cpu_millis": 500, "memory_mib": 1024}
    first, second = bench.run(1, "ab", image="trainer", environment={"NODE_RANK": "9", "SEED": "1"}, **details)
    [container] = second["spec"]["containers"]
    variables = bench.variables(second)
    assert variables["MASTER_ADDR"] == f"{first['spec']['hostname']}.tranche.{kube.namespace}.svc"
    assert [variables[name] for name in ("PET_NNODES", "PET_NPROC_PER_NODE", "NODE_RANK", "SEED")] == list("2811")
    assert (variables["TRANCHE_JOB_ID"], variables["TRANCHE_URL"]) == ("7", URL)
    assert container["command"] == ["echo", "$$(HOME); rm"]
    assert container["resources"]["requests"] == {GPU: "8", "cpu": "500m", "memory": "1Gi"}
    assert container["volumeMounts"][1:] == [{"name": "claim-1", "mountPath": "/data", "readOnly": True}]
    assert (
        kube.call("GET", kube.path("Service", "tranche"))["spec"]["selector"].items()
        <= first["metadata"]["labels"].items()
    )
    gpu = GpuActivity("uuid", "0", "H100", "a", 0, pod=f"{kube.namespace}/{first['metadata']['name']}")
    assert [bench.driver.holds(bench.driver.journal.stays[1], node, gpu) for node in "ab"] == [True, False]
    kube.exit(first, second)
    assert bench.end_of(1).exit_code == 0
    assert kube.pods() == []


def test_a_submitted_job_that_cannot_be_a_pod_is_refused_with_the_reason(bench, kube):
    faults = {
        "needs an image": {"image": ""},
        "PersistentVolumeClaim": {"mounts": ["/etc:/host"]},
        "No namespace is mapped": {"scopes": []},
        "forbidden": {"scopes": ["kube-system"]},
        "Invalid value": {"environment": {"A=B": ""}},
    }
    for attempt, (why, details) in enumerate(faults.items()):
        bench.start(attempt, "ab", **{"image": "trainer", **details})
        end = bench.end_of(attempt)
        assert (end.kind, why in end.message, kube.pods()) == ("refused", True, []), why


def test_a_submitted_job_waits_for_a_claim_a_node_that_reaches_it_or_a_quota_and_leaves_no_pod_behind(bench, kube):
    def why_deferred(attempt, nodes, **details):
        bench.start(attempt, nodes, image="trainer", **details)
        end = bench.end_of(attempt)
        assert (end.kind, kube.pods()) == ("deferred", [])
        return end.message, end.unsuited_nodes

    assert why_deferred(1, "a", mounts=["data:/data"]) == ("Its claim data does not exist.", [])
    add_bound_claim(kube, "data", on="b")
    bench.restart()
    message, unsuited = why_deferred(2, "a", mounts=["data:/data"])
    assert (message.endswith("These do: b."), unsuited) == (True, ["a"])
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": 1}}}
    kube.create(quota)
    kube.call("PATCH", kube.path("ResourceQuota", "one/status"), {"status": {"hard": {"pods": 1}, "used": {"pods": 0}}})
    assert "quota" in why_deferred(3, "ab")[0]
