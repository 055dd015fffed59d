"""Roles, code, checkpoint folders and apps of the jobs that are submitted to Tranche."""

import re
import subprocess

from launchers.job_environment import port_of
from launchers.kubernetes import actions, submitted
from launchers.kubernetes.submitted import PodDefaults
from launchers.protocol import MAX_LOG_CHARS, Ability, Role
from tests.installation import eventually
from tests.launchers.kubernetes.control_plane import GPU, a_pod, add_bound_claim
from tests.launchers.test_job_code import checkout  # noqa: F401
from tranche import code_in

ROLES = [
    Role("trainer", 2, 4, memory_mib=1024, image="torch", command=["train"]),
    Role("the_head", 1, 0, cpu_millis=2000, image="ray", command=["lead"]),
]


def run_roles(bench, attempt, **details):
    return sorted(bench.run(attempt, "aba", roles=ROLES, **details), key=lambda pod: pod["metadata"]["name"][-1])


def container_of(pod):
    return pod["spec"]["containers"][0]


def test_roles_have_their_own_pods_and_find_each_other_and_one_of_them_ends_the_job(bench, kube, monkeypatch):
    monkeypatch.setattr(actions, "log_tail", lambda api, pod: f"{'x' * MAX_LOG_CHARS}\nI am {pod.name[-1]}\n")
    first, second, head = pods = run_roles(bench, 1, ends_with="the_head")
    assert [(each["image"], each["command"], each["resources"]["requests"]) for each in map(container_of, pods)] == [
        *[("torch", ["train"], {GPU: "4", "memory": "1Gi"})] * 2,
        ("ray", ["lead"], {"cpu": "2"}),
    ]
    hosts = [f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}.{kube.namespace}.svc" for pod in pods]
    of_trainer, of_head = bench.variables(second), bench.variables(head)
    assert (of_trainer["MASTER_ADDR"], of_trainer["RANK"], of_head["MASTER_ADDR"]) == (hosts[0], "1", hosts[2])
    assert of_trainer["TRANCHE_ADDRESSES_THE_HEAD"] == f"{hosts[2]}:{of_head['TRANCHE_PORT']}"
    assert [each.get("NVIDIA_VISIBLE_DEVICES") for each in (of_trainer, of_head)] == [None, "void"]
    kube.exit(first)
    bench.catch_up()
    assert (bench.node("a").foreign_cpu_millis, kube.leaving()) == (0, [])
    kube.exit(head)
    [stopped] = bench.until(kube.leaving)
    bench.restart()
    kube.exit(stopped, code=143)
    end = bench.end_of(1)
    assert (end.kind, end.exit_code, end.interrupted, kube.pods("tranche")) == ("ended", 0, False, [])
    assert end.log == "[trainer 0] I am 0\n[the_head 0] I am 2\n"


def test_a_role_that_fails_fails_the_job_unless_the_one_that_ends_it_had_succeeded(bench, kube):
    for attempt, (failed_ago_s, outcome) in enumerate({9: ("failed", 3), 1: ("ended", 0)}.items()):
        first, second, head = run_roles(bench, attempt, ends_with="the_head")
        kube.exit(first, second, code=3, ago_s=failed_ago_s), kube.exit(head, ago_s=5)
        bench.restart()
        end = bench.end_of(attempt)
        assert (end.kind, end.exit_code) == outcome


def test_a_job_without_gpus_runs_at_its_commit_even_if_its_image_has_its_folder(bench, kube, checkout, monkeypatch):  # noqa: F811
    monkeypatch.setattr(submitted, "CODE", str(volume := checkout.parents[1] / "volume"))
    (checkout / "code").write_text("the image's")
    code = code_in(checkout).request
    [pod] = bench.run(1, "a", image="cpu", gpus_per_replica=0, command=["sh", "-c", "cat code; echo ' $$'"], **code)
    assert {"name": "code", "mountPath": str(volume)} in container_of(pod)["volumeMounts"]
    assert "TRANCHE_CHECKPOINT_DIR" not in bench.variables(pod)
    assert Ability.RESUME not in bench.driver.abilities
    # As the kubelet does.
    command = [re.sub(r"\$(\$)|\$\(\w+\)", r"\1", word) for word in container_of(pod)["command"]]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "pushed $$\n"
    without_git = subprocess.run(command, capture_output=True, text=True, env={"PATH": str(volume)})
    assert (without_git.returncode, "the image has no git" in without_git.stderr) == (125, True)
    kube.exit(pod)
    assert bench.end_of(1).exit_code == 0


def test_an_app_starts_in_the_checkpoint_folder_and_its_token_and_secrets_are_only_in_the_secret(bench, kube):
    add_bound_claim(kube, "jobs")
    kube.label_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    eventually(lambda: not kube.http.post(kube.path("Pod"), json=a_pod("p"), params={"dryRun": "All"}).is_success)
    bench.restart(defaults=PodDefaults("lab", jobs_claim="jobs"))
    hidden, port = {"JUPYTER_TOKEN": "open-sesame", "GIT_TOKEN": "hunter2"}, port_of(1)
    details = {"repository": "https://git.example/a.git", "commit": "0" * 40, "folder_of": 3, "mounts": ["jobs:/all"]}
    [pod] = bench.run(1, "a", job_class="session", app="jupyter", environment=hidden, **details)
    container, connect = container_of(pod), bench.event(1, "started").connect
    assert connect == f"kubectl port-forward -n {kube.namespace} {pod['metadata']['name']} {port}:{port}"
    assert [value for value in hidden.values() if value in f"{pod} {connect}"] == []
    folder = container["workingDir"]
    given = {"TRANCHE_CHECKPOINT_DIR": folder, "JUPYTER_PORT": str(port)}
    assert bench.variables(pod).items() >= (hidden | given).items()
    assert f" {folder} jupyter lab " in " ".join(container["command"])
    assert container["volumeMounts"][1] == {"name": "jobs", "mountPath": folder, "subPath": "job-3"}
    assert [each["name"] for each in pod["spec"]["volumes"]] == ["shm", "jobs"]
    assert Ability.RESUME in bench.driver.abilities
