import pwd
import tempfile
from pathlib import Path

import pytest

from launchers.journal import Journal
from launchers.protocol import Decision, Work
from launchers.slurm.driver import SlurmDriver
from tests.installation import eventually
from tests.launchers.slurm.site import running_site, what_is_missing


@pytest.fixture(scope="package")
def _site():
    if missing := what_is_missing():
        pytest.skip(missing)
    with running_site() as site:
        yield site


@pytest.fixture
def slurm(_site, monkeypatch):
    """A real Slurm with the plugin, and no jobs but those that have ended."""
    monkeypatch.setenv("SLURM_CONF", _site.environment["SLURM_CONF"])
    yield _site
    _site.clear()


class Hand:
    """Plays the launcher's core and the server."""

    def __init__(self, folder):
        self.path, self.attempts = folder / "journal.sqlite3", 0
        self.restart()

    def restart(self, **options):
        self.driver = SlurmDriver(Journal(self.path), **{"poll_s": 0.1} | options)

    def look(self):
        self.driver._pace.look_within(0)
        self.driver._pace._rested_at = 0
        self.driver.look()

    def until(self, probe):
        def looked():
            self.look()
            self.driver.inventory()
            return probe()

        return eventually(looked, within_s=30)

    def offered(self):
        return {arrival.key.partition("@")[0]: arrival for arrival in self.driver.arrivals()}

    def arrival(self, job_id):
        return self.until(lambda: self.offered().get(job_id))

    def decision(self, job_id, nodes, **details):
        """To start an arrival, or with no id a job that was submitted to Tranche."""
        terms = {"replicas": len(nodes), "gpus_per_replica": 1, "resumable": True, "command": [], **details}
        self.look()
        if job_id:
            arrival = self.arrival(job_id)
            terms |= {
                "key": arrival.key,
                "resumable": bool(arrival.resumable),
                "gpus_per_replica": arrival.gpus_per_replica,
                "roles": list(arrival.roles),
            }
        self.attempts += 1
        return Decision(0, "start", self.attempts, Work(id=1, min_runtime_s=60, **terms), nodes, notice_s=600)

    def start(self, job_id, *nodes, **details):
        self.driver.start(decision := self.decision(job_id, list(nodes), **details))
        return decision

    def run(self, job_id, *nodes, **details):
        decision = self.start(job_id, *nodes, **details)
        assert self.until(lambda: self.events(decision))[0].kind == "started", self.events(decision)
        return decision

    def events(self, decision):
        return [event for event in self.driver.events() if event.attempt == decision.attempt]

    def end(self, decision):
        return self.until(lambda: [each for each in self.events(decision) if each.kind not in ("started", "logged")])[0]


@pytest.fixture
def hand(slurm, tmp_path):
    return Hand(tmp_path)


@pytest.fixture
def home(slurm, hand, monkeypatch):
    """That of the owner of submitted jobs, who has none on this host."""
    (folder := Path(tempfile.mkdtemp(prefix="my home ", dir=slurm.work))).chmod(0o777)
    real = pwd.getpwnam
    monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.struct_passwd((*real(name)[:5], str(folder), "/bin/sh")))
    hand.restart(submit_as_owners=True)
    return folder
