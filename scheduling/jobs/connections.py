"""How its owner, and nobody else, gets into a running job."""

from dataclasses import dataclass

from budgets.models import User
from launchers.apps import APPS
from launchers.job_environment import port_of
from scheduling.jobs import attempt_secrets
from scheduling.models import Attempt


@dataclass(frozen=True)
class WayIn:
    command: str = ""
    """It opens a shell there, or the tunnel to the job's app."""
    url: str = ""
    """Of the app, through that tunnel."""
    password: str = ""
    """If the app cannot take it in its address."""


def way_in(attempt: Attempt, user: User) -> WayIn:
    if attempt.job.owner_id != user.pk:
        return WayIn()
    app, values = APPS.get(attempt.job.app), attempt_secrets.values_of(attempt)
    if not (app and values and attempt.connect):
        return WayIn(attempt.connect)
    token = values[app.token_variable]
    url = f"http://localhost:{port_of(attempt.pk)}{app.path.format(token=token)}"
    return WayIn(attempt.connect, url, "" if token in url else token)
