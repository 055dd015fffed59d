"""`tranche launcher local`."""


def local() -> None:
    raise NotImplementedError
