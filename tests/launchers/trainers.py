"""Stand-ins for PyTorch's programs, which treat SIGTERM as those do."""

import shlex

_TRAINER = """
import os, signal, subprocess, time
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(True))
worker = subprocess.Popen(["sleep", "300"])
os.write(1, b"ready\\n")
while not told:
    time.sleep(0.05)
time.sleep(0.3)
os.write(1, b"saved\\n" if worker.poll() is None and len(told) == 1 else b"has lost its work\\n")
worker.kill()
"""
_TORCHRUN = """
import os, signal, subprocess, sys
trainer = subprocess.Popen(sys.argv[1:], env=os.environ | {"TORCHELASTIC_RUN_ID": "none"}, start_new_session=True)
signal.signal(signal.SIGTERM, lambda number, _: os.killpg(trainer.pid, number))
trainer.wait()
"""

TRAINER = shlex.join(["/usr/bin/python3", "-Sc", _TRAINER])
"""It saves only if it gets the signal once, its worker does not, and it is left a moment."""
TORCHRUN = shlex.join(["/usr/bin/python3", "-Sc", _TORCHRUN])
"""It passes the signal on to its trainer's whole process group."""
