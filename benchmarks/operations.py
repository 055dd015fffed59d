"""The CPU time of the commonest operations in a large lab: python -m benchmarks.operations [ATTEMPTS]

It uses the lab of `benchmarks.pages`. Each operation is rolled back, so the lab stays as it was.
"""

import statistics
import sys
import time
from collections.abc import Callable

from benchmarks.pages import large_lab_opened

JOB = {"project": "g0/p0", "clusters": ["h100"], "gpus_per_replica": 1, "command": ["true"]}


def measure(title: str, operation: Callable[[], object], times: int) -> None:
    from django.db import transaction

    cpu_ms = []
    for _ in range(times + 1):
        with transaction.atomic():
            began = time.process_time()
            operation()
            cpu_ms.append((time.process_time() - began) * 1000)
            transaction.set_rollback(True)
    print(f"CPU {statistics.median(cpu_ms[1:]):6.1f} ms  {title}", flush=True)


def measure_all() -> None:
    from django.test import Client

    from budgets.models import User
    from portal.auth import tokens
    from scheduling.cycle import queue_status
    from scheduling.models import EngineState

    _, secret = tokens.issue_token(actor=User.objects.get(username="person0"), name=f"benchmark {time.time_ns()}")
    client = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {secret}"})

    def call(path: str, body: object = None) -> None:
        path = f"/api/v1/{path}"
        response = client.post(path, body, content_type="application/json") if body else client.get(path)
        assert response.status_code < 300, (path, response.content[:300])

    def explain_queues() -> None:
        EngineState.objects.update(explain_after=None)
        queue_status.refresh_due()

    measure("GET me", lambda: call("me"), 30)
    measure("a list of 100 jobs", lambda: call("jobs?limit=100"), 10)
    measure("a submission", lambda: call("jobs", JOB), 30)
    measure("a batch of 1,000", lambda: call("jobs/batch", {"jobs": [JOB] * 1000}), 3)
    measure("explaining all queues", explain_queues, 1)


if __name__ == "__main__":
    with large_lab_opened(*map(int, sys.argv[1:2])):
        measure_all()
