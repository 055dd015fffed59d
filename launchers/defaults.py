"""The defaults of the launchers' options. The command line reads these without loading any driver."""

MEASURE_EVERY_S = 30.0
NODE_LOST_AFTER_S = 120.0
SLURM_WAKE_FILE = "/run/tranche.wake"
SLURM_POLL_S = 1.0
SLURM_START_WITHIN_S = 60.0
