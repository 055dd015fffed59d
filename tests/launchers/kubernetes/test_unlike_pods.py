"""Gangs with a head or a launcher that has no GPUs. The tests play KubeRay, the MPI operator and JobSet."""

import pytest

from launchers.kubernetes import following, gangs
from launchers.protocol import Role
from tests.launchers.kubernetes.control_plane import a_job, a_pod, a_thing, manifest, owned_by

TRIO = {"gang": "train", "gang-size": 3}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(gangs, "SETTLED_AFTER_S", 0.1)
    monkeypatch.setattr(following, "ASK_CONTROLLER_EVERY_S", 0)


def finish(kube, job, condition):
    status = {"conditions": [{"type": condition, "status": "True"}]}
    kube.call("PUT", kube.path_for(job, job["metadata"]["name"]), kube.get(job) | {"status": status})


def ray_pod(cluster, group, number, gpus, **spec):
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": cluster, "uid": cluster}}
    pod = owned_by(owner, a_pod(f"{cluster}-{number}", gpus, labels=TRIO, **spec))
    pod["metadata"]["labels"]["ray.io/group"] = group
    return pod


def mpi_parts(job):
    """Its workers, and its launcher's Job."""

    def template(role):
        given = job["spec"]["mpiReplicaSpecs"][role]["template"]
        labels = given["metadata"]["labels"] | {"training.kubeflow.org/job-role": role.lower()}
        return {"metadata": {"labels": labels}, "spec": given["spec"] | {"restartPolicy": "Never"}}

    worker = template("Worker")
    workers = [
        a_thing("Pod", "", spec=worker["spec"], metadata=worker["metadata"] | {"name": f"worker-{n}"}) for n in "01"
    ]
    launcher = a_thing("Job", "launcher", "batch/v1", spec={"template": template("Launcher")})
    return [owned_by(job, each) for each in (*workers, launcher)]


def test_a_ray_cluster_is_one_job_with_roles_that_keeps_its_place_when_it_is_preempted(bench, kube):
    # A port leaves it to the launcher to find the nodes, and there are fewer of them than pods.
    with_port = [{"name": "main", "image": "ray", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    pods = [ray_pod("ray", "headgroup", 0, 0, containers=with_port)]
    pods += [ray_pod("ray", "Big-GPUs", number, 8, requests={"cpu": number}) for number in (1, 2)]
    kube.create(*pods)
    arrival = bench.offer("train")
    assert arrival.roles == (Role("big_gpus", 2, 8, 2000), Role("headgroup", 1, 0))
    assert (arrival.replicas, arrival.one_per_node, bench.nodes_for("train")) == (1, False, "ab")
    assert [pod["spec"]["nodeName"] for pod in bench.run(1, "abb", arrival)] == ["b", "a", "b"]
    bench.driver.give_notice(bench.decisions[1])
    bench.restart()
    kube.exit(*kube.leaving(), code=143)
    assert bench.end_of(1).interrupted
    kube.create(*pods)
    assert bench.offer("train") == arrival


def test_heads_that_are_left_to_the_default_scheduler_are_not_waited_for(bench, kube):
    heads = [ray_pod(name, "headgroup", 0, 0, schedulerName="default-scheduler") for name in ("one", "two")]
    kube.create(*(ray_pod(name, "workers", number, 8) for number in (1, 2) for name in ("one", "two")), *heads)
    found = bench.until(lambda: len(arrivals := bench.driver.arrivals()) == 2 and arrivals)
    members = [[pod.name for pod in bench.driver._gangs.pods(each.key)] for each in found]
    assert sorted(members) == [["one-1", "one-2"], ["two-1", "two-2"]]


def test_an_mpijob_that_is_cancelled_is_suspended(bench, kube):
    job = kube.create(*manifest("../../examples/kubernetes/mpijob.yaml"))
    arrival = bench.arrive(*mpi_parts(job))
    assert arrival.roles == (Role("worker", 2, 8), Role("launcher", 1, 0, 1000))
    bench.driver.remove(arrival.key, "Cancelled by ada.")
    assert kube.get(job)["spec"]["runPolicy"] == {"suspend": True}


def test_a_launcher_that_comes_after_its_workers_joins_them_and_leaves_with_them_and_ends_them(bench, kube):
    [job] = manifest("../../examples/kubernetes/mpijob.yaml")
    job = kube.create(job | {"spec": job["spec"] | {"launcherCreationPolicy": "WaitForWorkersReady"}})
    *workers, launcher = mpi_parts(job)
    arrival = bench.arrive(*workers)
    bench.run(1, "ba", arrival)
    bench.driver._runs[1].progress.begun_s -= following.RUNNING_WITHIN_S + 1
    kube.create(launcher)
    bench.until(lambda: bench.node("b").foreign_cpu_millis == 1000)
    bench.catch_up()
    assert not kube.leaving()
    bench.driver.give_notice(bench.decisions[1])
    assert len(kube.leaving()) == 3
    kube.exit(*kube.leaving(), code=143)
    assert bench.end_of(1).interrupted
    bench.until(lambda: kube.pods("launcher"))
    kube.create(*workers)
    assert bench.offer("train") == arrival
    bench.run(2, "ab", arrival)
    kube.exit(*bench.until(lambda: kube.bound("launcher")))
    finish(kube, job, "Succeeded")
    kube.exit(*bench.until(kube.leaving), code=143)
    end = bench.end_of(2)
    assert (end.kind, end.exit_code, end.interrupted, bench.driver.arrivals()) == ("ended", 0, False, [])


def test_a_jobset_goes_on_without_a_job_that_has_completed_and_ends_as_its_success_policy_says(bench, kube):
    job_set = kube.create(a_thing("JobSet", "set"))
    jobs = (owned_by(job_set, a_job(name, 1, gpus, labels=TRIO)) for name, gpus in {"a": 8, "b": 4, "c": 0}.items())
    whole = bench.arrive(*jobs)
    assert [role.name for role in whole.roles] == ["gpus_8", "gpus_4", "cpu"]
    kube.exit(bench.run(1, "abb", whole)[1])
    bench.until(lambda: kube.job("b")["status"].get("completionTime"))
    bench.catch_up()
    bench.driver.give_notice(bench.decisions[1])
    kube.exit(*kube.leaving(), code=143)
    assert bench.end_of(1).interrupted
    [rest] = bench.until(bench.driver.arrivals)
    worker, leader = bench.run(2, "aa", rest)
    bench.restart()
    kube.exit(leader)
    finish(kube, job_set, "Completed")
    kube.call("DELETE", kube.path("Job", "a", "batch/v1"), propagationPolicy="Background")
    kube.call("DELETE", kube.path("Pod", worker["metadata"]["name"]))
    kube.exit(*kube.leaving(), code=143)
    end = bench.end_of(2)
    assert (end.kind, end.exit_code, end.interrupted) == ("ended", 0, False)
