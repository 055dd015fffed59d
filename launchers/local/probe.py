"""What `tranche doctor` runs on a plain host. It stands alone, runs on an old Python too, and writes nothing."""

import json
import os
import pwd
import subprocess
import sys
import time
from pathlib import Path


def gpus() -> "int | str":
    """Their count, or why it is not known."""
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return len(subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=20).split())
    except (OSError, subprocess.SubprocessError) as error:
        return (getattr(error, "output", None) or b"").decode(errors="replace").strip()[:300] or str(error)


def file_system(folder: Path) -> str:
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    above = {str(each) for each in (folder, *folder.parents)}
    return max(reversed([each for each in mounts if each[0] in above]), key=lambda mount: len(mount[0]))[1]


def probe(user: str, workdir: str) -> "dict[str, object]":
    try:
        uid, home = pwd.getpwnam(user).pw_uid, pwd.getpwnam(user).pw_dir
    except KeyError:
        uid, home = None, "/home"
    folder = Path(workdir or home).resolve()
    return {
        "python": list(sys.version_info[:2]),
        "login_uid": os.geteuid(),
        "user_uid": uid,
        "gpus": gpus(),
        "file_system": file_system(folder),
        "now": time.time(),
    }


if __name__ == "__main__":
    print(json.dumps(probe(*sys.argv[1:])))
