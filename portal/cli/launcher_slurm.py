"""`tranche launcher slurm`."""


def slurm() -> None:
    raise NotImplementedError
