"""A real launcher, killed at random, behind a network that drops, delays and repeats its calls."""

import itertools
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.installation import eventually
from tests.launchers.local.test_end_to_end import ME
from tests.launchers.rig import Rig

JOBS = 9
FATES = ["fine"] * 16 + ["repeated"] * 3 + ["dropped", "unanswered", "delayed"]


class Unreliable(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
        fate = next(self.server.deck)
        self.server.fates.add(fate)
        time.sleep(0.5 * (fate == "delayed"))
        try:
            for _ in range({"dropped": 0, "repeated": 2}.get(fate, 1)):
                answer = self.server.client.request(self.command, self.path, content=body, headers=headers)
            if fate not in ("dropped", "unanswered"):
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)
        except (OSError, httpx.TransportError):
            return

    do_GET = do_PUT = do_POST

    def log_message(self, *arguments):
        pass


@pytest.mark.any_stack
def test_no_job_starts_twice_none_is_lost_and_no_charge_is_doubled(machine, request):
    rig, chance = Rig(machine, request.config.rootpath), random.Random(0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Unreliable) as network:
        network.deck, network.fates = itertools.cycle(chance.sample(FATES, len(FATES))), set()
        network.client = httpx.Client(base_url=machine.url, timeout=40, trust_env=False)
        threading.Thread(target=network.serve_forever, daemon=True).start()

        def launch():
            options = "--gpus=3", f"--jobs-as={ME}", f"--workdir={machine.folder}"
            return rig.launch("local", *options, TRANCHE_URL=f"http://127.0.0.1:{network.server_port}")

        launcher = launch()
        eventually(lambda: "node001" not in rig.nodes())
        script = f'echo "$TRANCHE_JOB_ID" >> {machine.folder}/runs; sleep 1'
        ids = [rig.submit(command=["sh", "-c", script]) for _ in range(JOBS)]
        for _ in range(4):
            time.sleep(chance.uniform(0.3, 2.5))
            launcher.kill(), launcher.wait()
            launcher = launch()
        attempts = [rig.until(each, lambda job: job["state"] == "completed")["attempts"] for each in ids]
        machine.processes.pop().kill()
        network.shutdown()
    assert len(network.fates) == 5
    assert sorted(map(int, (machine.folder / "runs").read_text().split())) == ids
    assert [len(each) for each in attempts] == [1] * JOBS
    used = rig.api("GET", "budgets")[0]["used_gpu_seconds"]
    assert used == sum(each["charged_gpu_seconds"] for [each] in attempts) >= JOBS
    rig.check_ledger()
