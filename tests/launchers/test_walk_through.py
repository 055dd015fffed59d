import json
import re
import subprocess

import pytest

from tests.launchers.rig import Rig

pytestmark = pytest.mark.any_stack


def test_the_walk_through_in_the_docs_runs_a_job(machine, request):
    rig = Rig(machine, request.config.rootpath, members=["demo-user"])
    page = (request.config.rootpath / "docs/writing-a-launcher.md").read_text()
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    environment = machine.environment | {"TRANCHE_TOKEN": rig.secrets["launcher"]}
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["ended"] == {"1001": "It has completed."}
    [attempt] = rig.job(rig.jobs()[0]["id"])["attempts"]
    assert (attempt["nodes"], attempt["charged_gpu_seconds"] >= 4) == (["gpu1"], True)
