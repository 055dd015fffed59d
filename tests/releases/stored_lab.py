"""A small lab as a release stores it. This runs inside an installation: python -m tests.releases.stored_lab STEP..."""
# ruff: noqa: E402

import json
import sys
from datetime import timedelta

import django
import time_machine

django.setup()

from django.contrib.auth import authenticate
from django.test import Client

from portal.models import Token
from portal.token_secrets import digest_of
from scheduling import metering
from scheduling.ledger_check import check_ledger
from scheduling.models import Cluster, Job
from tests.lab import HOUR, PASSWORD, START, Lab
from tests.portal.governed import Governed

NOW = START + timedelta(hours=4)
SECRET = "tranche_only-for-the-stored-lab"
LISTS = "accounts users clusters jobs plans requests rounds movements windows webhooks ledger budgets usage"
ASKED = [*LISTS.split(), "clusters/h100/nodes", "clusters/h100/contract", "jobs/1", "jobs/2", "plans/1", "requests/1"]


def fill():
    with time_machine.travel(START, tick=False) as traveller:
        lab = Lab(traveller)
        Governed(lab)
        first = lab.run(gpus=8, min_runtime_s=HOUR, command=["python", "träin.py"], environment={"SEED": "1"})
        lab.run(lab.detection, gpus=8, min_runtime_s=8 * HOUR)
        lab.wait(hours=2)
        lab.report(first, "lost")
        lab.submit(lab.detection, gpus=8, replicas=2)
        lab.submit(gpus=1, held=True, copies=2)
        traveller.move_to(NOW)
        lab.cycle()
        metering.meter(lab.cluster)
        Token.objects.create(user=lab.admin, name="stored", digest=digest_of(SECRET))


def answers():
    """What the API says. An engine that has improved may explain a wait otherwise."""
    client, found = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {SECRET}"}), {}
    with time_machine.travel(NOW, tick=False):
        for path in ASKED:
            response = client.get(f"/api/v1/{path}")
            assert response.status_code == 200, (path, response.content)
            found[path] = response.json()
            for key in ("standings", "why", "timeline") if path.startswith("jobs/") else ():
                del found[path][key]
    return found


def go_on():
    """Sign in, end what runs, and start what waits."""
    with time_machine.travel(NOW + timedelta(hours=8), tick=False) as traveller:
        lab = Lab.__new__(Lab)
        lab.traveller, lab.cluster = traveller, Cluster.objects.get(name="h100")
        for job in Job.objects.filter(state="running"):
            lab.report(job, "ended", started_at=job.attempts.last().placed_at)
        return {
            "signs_in": authenticate(username="researcher", password=PASSWORD) is not None,
            "decides": sorted({each.kind for each in lab.cycle()}),
            "discrepancies": check_ledger().discrepancies,
        }


for step in sys.argv[1:]:
    print(json.dumps(globals()[step]()))
