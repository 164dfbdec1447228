"""One leaderboard of several sweeps."""


def leaderboard() -> None:
    raise NotImplementedError
