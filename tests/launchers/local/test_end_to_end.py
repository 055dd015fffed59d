"""`tranche launcher local` with a real server."""

import os
import pwd
import re
import sys

import pytest

from tests.installation import eventually
from tests.launchers.rig import Rig
from tests.servers import metrics_of

pytestmark = pytest.mark.any_stack
ME = pwd.getpwuid(os.geteuid()).pw_name


def launch(rig, *options):
    return rig.launch("local", "--gpus=2", f"--jobs-as={ME}", f"--workdir={rig.installation.folder}", *options)


def test_the_example_is_preempted_checkpoints_resumes_and_finishes_whatever_is_killed(machine, request):
    rig = Rig(machine, request.config.rootpath, free_notice_s=30)
    launcher = launch(rig)
    eventually(lambda: "node001" not in rig.nodes())
    script = [sys.executable, str(request.config.rootpath / "examples/train.py"), "--steps=150", "--step-s=0.06"]
    training = rig.submit(gpus_per_replica=2, min_runtime_s=0, command=script)
    rig.until(training, lambda job: job["attempts"] and "starting" in job["attempts"][0]["log"])
    launcher.kill()
    launch(rig)
    urgent = rig.submit("vision/detection", command=["sh", "-c", "echo ran >> ../urgent; sleep 2"])
    rig.until(urgent, lambda job: job["attempts"] and job["attempts"][0]["started_at"])
    port = machine.url.rpartition(":")[2]
    machine.server.terminate(), machine.server.wait()
    machine.start(port=port)

    first, second = rig.until(training, lambda job: job["state"] == "completed")["attempts"]
    assert (first["outcome"], first["checkpointed_at"] is not None) == ("preempted", True)
    log = machine.tranche("logs", training, TRANCHE_TOKEN=rig.secrets["admin"]).stdout
    step = re.search(r"checkpointed at step (\d+)", log)[1]
    assert f"starting at step {step} on GPUs 0,1\nfinished at step 150 with weight 2.99998" in log
    [paid] = rig.job(urgent)["attempts"]
    assert (paid["charged_gpu_seconds"] in (2, 3), second["charged_gpu_seconds"]) == (True, 0)
    assert next(machine.folder.glob("real-*/urgent")).read_text() == "ran\n"
    rig.check_ledger()


def test_a_squatter_is_stopped_and_a_faulty_gpu_drains_its_node_for_repair(machine, request, exporter):
    rig = Rig(machine, request.config.rootpath, idle_warning_s=1, idle_limit_s=2)
    exporter.text = metrics_of([0, 80])
    hook = f"""sh -c 'echo "$TRANCHE_REASON" >> {machine.folder}/repairs'"""
    launch(rig, f"--dcgm={exporter.url}/{{node}}", "--measure-every-s=0.3", f"--repair-hook={hook}")
    eventually(lambda: "node001" not in rig.nodes())
    squatter = rig.submit()
    rig.until(squatter, lambda job: job["attempts"] and job["attempts"][0]["started_at"])
    worker = rig.submit()
    assert "left its GPUs idle" in rig.until(squatter, lambda job: job["state"] == "stopped")["end_reason"]

    exporter.text = metrics_of([0, 80], xid=79)
    eventually(lambda: [node for node in rig.nodes().values() if node["health"] == "draining"])
    assert (rig.job(worker)["state"], (machine.folder / "repairs").exists()) == ("running", False)
    rig.api("POST", f"jobs/{worker}/cancel")
    eventually((machine.folder / "repairs").exists)
    assert eventually((machine.folder / "repairs").read_text) == "GPU 0: Xid 79, it has fallen off the bus\n"
