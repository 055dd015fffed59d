"""`tranche launcher kubernetes`."""


def kubernetes() -> None:
    raise NotImplementedError
