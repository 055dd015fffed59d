"""The quickstart as its reader follows it, from the real lab on. The demo before that has tests of its own."""

import getpass
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.browser.test_first_lab import fill, follow_the_next_step
from tests.installation import eventually

ROOT = Path(__file__).parents[2]
ACTIVATE = "source .venv/bin/activate\n"


@contextmanager
def terminal(machine, commands):
    """Yields the shell, and a function that returns all that it has printed. Leaving it is Ctrl-C."""
    options = {"cwd": machine.folder, "env": machine.environment, "text": True, "start_new_session": True}
    with tempfile.NamedTemporaryFile("w") as screen:
        shell = subprocess.Popen(["bash", "-ec", commands], stdout=screen, stderr=screen, **options)
        try:
            yield shell, Path(screen.name).read_text
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGINT)
            shell.wait(30)
            print(Path(screen.name).read_text())


def set_up_the_lab(page, link):
    """Returns the lines that the last step shows for the launcher's terminal."""
    page.goto(link)
    fill(page, "Create the lab", Name_of_the_lab="Test Lab", Username="admin", Password="a long password")
    follow_the_next_step(page, "Add a cluster")
    fill(page, "Add", Name="local", Or_a_number_of_nodes="1", GPUs_per_node="2")
    follow_the_next_step(page, "Build the tree")
    fill(page, "Add", Name="speech")
    follow_the_next_step(page, "Set budgets")
    fill(page, "Review and publish", **{"GPU-hours for speech on local": "1"})
    fill(page, "Publish", Reason="The first budget")
    follow_the_next_step(page, "Connect a launcher")
    fill(page, "Make a token", Name_of_the_token="local")
    return "".join(re.findall(r"export .*\n", page.locator("pre").inner_text()))


def test_the_quickstart_runs_a_real_job_and_preempts_it(machine, page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/quickstart.md").read_text(), re.DOTALL)
    _, serve, launcher, login, *jobs = blocks
    (machine.folder / ".venv").symlink_to(sys.prefix)
    (machine.folder / "examples").symlink_to(ROOT / "examples")
    machine.environment |= {"USER": getpass.getuser(), "DISPLAY": "", "WAYLAND_DISPLAY": ""}

    # The same command, on a port that is free.
    assert serve == f"{ACTIVATE}tranche serve\n"
    exports = set_up_the_lab(page, machine.start().setup_url)

    with terminal(machine, exports + launcher), terminal(machine, login + "".join(jobs)) as (shell, printed):
        code, link = eventually(lambda: re.search(r"the code (.+):\s+(http\S+)\n", printed())).groups()
        page.goto(link)
        fill(page, "Sign it in", The_code_in_your_terminal=code)
        assert shell.wait(120) == 0
        eventually(lambda: '"state": "cancelled"' in machine.tranche("why", "1", "--json").stdout)
        assert "finished at step 20" in printed()
        assert re.search("notice.*job 2", printed())
