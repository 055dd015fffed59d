from tests.launchers.rig import rig, server, slurm

__all__ = ["rig", "server", "slurm"]
