"""Plain hosts that are all this machine, with a driver and no server."""

import os
import pwd
from contextlib import suppress
from itertools import count

import psutil

from launchers.journal import Journal
from launchers.local.driver import LocalDriver
from launchers.local.host import HostConnection
from launchers.local.specs import JobSettings
from launchers.protocol import Decision, Work
from tests.installation import eventually

ME = pwd.getpwuid(os.geteuid()).pw_name
# Stands in for ssh: it drops the host's name, and fails while a file of that name says that the host is off.
REMOTE_SHELL = '#!/bin/sh\n[ -e "$(dirname "$0")/$1.off" ] && exit 255\necho "Welcome to $1"\nexec sh -c "$2"\n'


class Premises:
    def __init__(self, folder):
        self.folder, self.numbers = folder, count(1)
        self.script("remote", REMOTE_SHELL)

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def open(self, *names, gpus=2, jobs_as=ME, workdir=None, lost_after_s=120, dead=()):
        shell = [str(self.folder / "remote")] if names else []
        hosts = [HostConnection(name, str(self.folder / name), gpus, shell, lost_after_s) for name in names or ["here"]]
        site = JobSettings(jobs_as, str(workdir or self.folder / "jobs"), "c")
        self.driver = LocalDriver(Journal(self.folder / "journal"), hosts, site, dead)
        return self.driver

    def start(self, *command, nodes=("here",), gpus=1, **details):
        number = next(self.numbers)
        work = Work(number, len(nodes), gpus, 60, True, list(command), **details)
        self.driver.start(decision := Decision(number, "start", number, work, list(nodes), 1, "https://tranche.test"))
        return decision

    def event(self, decision, *kinds):
        def probe():
            self.driver.look()
            return next(
                (each for each in self.driver.events() if each.attempt == decision.attempt and each.kind in kinds), None
            )

        return eventually(probe)

    def end(self, decision):
        return self.event(decision, "ended", "failed", "lost", "refused")

    def cut_off(self, name):
        """Its connection breaks without a word from the launcher, and no new one can be made."""
        (self.folder / f"{name}.off").touch()
        for process in psutil.Process().children(True):
            with suppress(psutil.Error):
                if str(self.folder / name / "agent.py") in process.cmdline():
                    process.kill()

    def reconnect(self, name):
        (self.folder / f"{name}.off").unlink()

    def close(self):
        for off in self.folder.glob("*.off"):
            off.unlink()
        for stay in self.driver.journal.live():
            self.driver.kill(stay.attempt)
            self.end(stay.decision)
        self.driver.close()
