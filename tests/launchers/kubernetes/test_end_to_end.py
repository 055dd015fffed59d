from datetime import UTC, datetime

import pytest

from tests.installation import eventually
from tests.launchers.kubernetes.control_plane import a_job, a_pod
from tests.launchers.rig import Rig

pytestmark = pytest.mark.any_stack


def test_a_job_is_charged_preempted_resumed_and_refunded_across_the_death_of_its_launcher(kube, machine, request):
    rig = Rig(machine, request.config.rootpath, scopes=[(kube.namespace, "language")], notice_s=60)

    def launch():
        return rig.launch("kubernetes", f"--kubeconfig={kube.kubeconfig()}", "--dead-after-s=2")

    def run(prefix, count):
        pods = eventually(lambda: len(bound := kube.bound(prefix)) == count and bound)
        kube.run(*pods)
        return pods

    def attempts(job_id):
        return sorted(rig.job(job_id)["attempts"], key=lambda attempt: attempt["id"])

    launcher = launch()
    eventually(lambda: rig.nodes().keys() == {"a", "b"})
    labels = {"project": "pretraining", "min-runtime": "2s", "gang": "train", "gang-size": 2}
    kube.create(a_pod("stray", labels={"project": "vision.detection"}), a_job("train", labels=labels))
    run("train", 2)
    [train] = [job["id"] for job in rig.jobs()]
    assert "may not charge" in eventually(lambda: kube.pods("stray")[0]["status"].get("conditions"))[0]["message"]

    started_at = datetime.fromisoformat(eventually(lambda: attempts(train)[0]["started_at"]))
    eventually(lambda: (datetime.now(UTC) - started_at).total_seconds() > 2)
    urgent = rig.submit(image="trainer", gpus_per_replica=8, priority=10, min_runtime_s=600)
    leaving = eventually(lambda: len(pods := kube.leaving()) == 2 and pods)
    assert [pod["metadata"]["deletionGracePeriodSeconds"] for pod in leaving] == [60, 60]
    launcher.kill()
    launcher.wait()
    kube.exit(*leaving)
    launch()
    pods = run("tranche", 1)
    rig.until(urgent, lambda job: job["attempts"] and job["attempts"][0]["started_at"])
    kube.exit(*pods)
    rig.until(urgent, lambda job: job["state"] == "completed")

    run("train", 2)
    eventually(lambda: attempts(train)[-1]["started_at"])
    kube.set_condition("a", "Ready", "Unknown")
    eventually(lambda: not any(pod["spec"].get("nodeName") == "a" for pod in kube.pods()))
    kube.exit(*eventually(kube.leaving), code=143)
    eventually(lambda: attempts(train)[1]["ended_at"])
    preempted, lost = attempts(train)
    assert (preempted["outcome"], preempted["refunded_gpu_seconds"], lost["outcome"]) == ("preempted", 0, "lost")
    ran_s = (datetime.fromisoformat(preempted["ended_at"]) - started_at).total_seconds()
    assert preempted["charged_gpu_seconds"] == 16 * ran_s > 0
    assert lost["refunded_gpu_seconds"] == lost["charged_gpu_seconds"] > 0
    assert rig.job(train)["state"] == "queued"

    rig.api("POST", f"jobs/{train}/cancel")
    eventually(lambda: kube.job("train")["spec"]["suspend"])
    assert [job["id"] for job in rig.jobs()] == [train, urgent]
    rig.check_ledger()
