"""What `tranche doctor` checks of plain hosts. It starts no agent, so it can run beside a launcher."""

import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from launchers.doctor import LARGEST_SKEW_S, skew_s, some
from launchers.findings import Examination, Finding, Severity
from launchers.inventory import NodeReport
from launchers.local.host import ANSWER_WITHIN_S, environment_without_token, python_on
from launchers.local.specs import OWNER

OLDEST_PYTHON = [3, 9]
LOCAL_FILE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
Hosts = Mapping[str, dict[str, Any]]
"""By name, what the probe has said."""


def examine(counts: Mapping[str, int | None], remote_shell: Sequence[str], jobs_as: str, workdir: str) -> Examination:
    """`counts` has each host's GPUs, or None where nvidia-smi is to be asked."""
    found = Examination()
    with ThreadPoolExecutor(32) as threads:
        answers = list(threads.map(lambda name: _ask(name, remote_shell, jobs_as, workdir), counts))
    hosts = {name: said for name, said in zip(counts, answers, strict=True) if isinstance(said, dict)}
    silent = [f"{name} ({said})" for name, said in zip(counts, answers, strict=True) if name not in hosts]
    wrong = f"Each needs ssh without a password, and python3. These did not answer: {some(silent)}."
    found.check("hosts", not silent, "Every host answers.", wrong)
    if hosts:
        old = [name for name, said in hosts.items() if said["python"] < OLDEST_PYTHON]
        wrong = "Install Python {}.{} or later as python3 on {}.".format(*OLDEST_PYTHON, some(old))
        found.check("python", not old, "Every host's is recent enough.", wrong)
        _check_gpus(found, hosts, counts)
        _check_users(found, hosts, jobs_as)
        off = [f"{name} ({said['skew_s']:.0f} s)" for name, said in hosts.items() if said["skew_s"] > LARGEST_SKEW_S]
        wrong = f"These differ from this machine's, which confuses logs and files' times: {some(off)}. Run NTP."
        found.check("clock", not off, "The hosts' clocks agree with this machine's.", wrong, Severity.ADVICE)
    if len(hosts) > 1:
        apart = [name for name, said in hosts.items() if said["file_system"] in LOCAL_FILE_SYSTEMS]
        wrong = (
            f"Jobs' folders are on a local disk on {some(apart)}, so a job that resumes on another host does not find "
            "what it saved there. Give a shared folder with --workdir."
        )
        # One host may serve its own disk to the others.
        found.check("workdir", len(apart) <= 1, "Jobs' folders are on a shared file system.", wrong, Severity.ADVICE)
    return found


def _ask(name: str, remote_shell: Sequence[str], jobs_as: str, workdir: str) -> dict[str, Any] | str:
    """What the probe says, or why it does not."""
    command = python_on(name, remote_shell, Path(__file__).with_name("probe.py").read_text(), jobs_as, workdir)
    asked_s, environment = time.time(), environment_without_token()
    try:
        done = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=ANSWER_WITHIN_S)
    except subprocess.TimeoutExpired:
        return f"nothing in {ANSWER_WITHIN_S} s"
    except OSError as error:
        return str(error)
    try:
        # A login script may print something first.
        said = dict(json.loads(done.stdout.splitlines()[-1]))
        return said | {"skew_s": skew_s(said["now"], asked_s, time.time())}
    except (ValueError, TypeError, LookupError):
        return done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {done.returncode}"


def _check_gpus(found: Examination, hosts: Hosts, counts: Mapping[str, int | None]) -> None:
    failing, overstated = [], []
    for name, said in hosts.items():
        listed, given = said["gpus"] if isinstance(said["gpus"], int) else 0, counts[name]
        found.nodes.append(NodeReport(name, listed if given is None else given))
        if given is None and not listed:
            failing.append(f"{name} ({said['gpus'] or 'it lists none'})")
        elif given is not None and given > listed:
            overstated.append(f"{name} ({listed} of {given})")
    wrong = f"nvidia-smi finds no GPU on {some(failing)}. Repair the driver, or give a count with --gpus."
    found.check("GPUs", not failing, f"There are {sum(node.gpus for node in found.nodes)}.", wrong)
    if overstated:
        text = f"nvidia-smi lists fewer than are given on {some(overstated)}. That is fit only for a trial."
        found.findings.append(Finding("GPUs", Severity.ADVICE, text))


def _check_users(found: Examination, hosts: Hosts, jobs_as: str) -> None:
    absent = [name for name, said in hosts.items() if said["user_uid"] is None and jobs_as != OWNER]
    uids = {name: None if jobs_as == OWNER else said["user_uid"] for name, said in hosts.items()}
    powerless = [name for name, said in hosts.items() if said["login_uid"] not in (0, uids[name])]
    if not jobs_as:
        verdict, text = Severity.PROBLEM, "The launcher does not start without --jobs-as. Give `owner`, or a Unix user."
    elif absent:
        verdict, text = Severity.PROBLEM, f"There is no user “{jobs_as}” on {some(absent)}. Add it."
    elif powerless:
        verdict, text = (
            Severity.PROBLEM,
            f"Only root can run jobs as another user. Log in as root on {some(powerless)}.",
        )
    elif any(uids[name] in (0, said["login_uid"]) for name, said in hosts.items()):
        verdict, text = Severity.ADVICE, "Jobs have the launcher's rights. For several people, use --jobs-as owner."
    else:
        verdict, text = Severity.OK, f"Jobs can run as {'their owners' if jobs_as == OWNER else jobs_as}."
    found.findings.append(Finding("users", verdict, text))
