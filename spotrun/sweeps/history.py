"""Every value that a sweep's trials reported."""


def history() -> None:
    raise NotImplementedError
