"""The cost of each instance, and its division among the trials."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from spotrun.ledger.history import History, Rental
from spotrun.ledger.records import NEVER_RAN, RECLAIMED, Claim, End

MINIMUM_S = 60
_SHORTEST_ATTEMPT_S = 0.001


@dataclass(frozen=True)
class Costs:
    """`by_trial` adds up to `total`, unless no trial ever ran."""

    total: float
    by_rental: dict[str, float]
    by_trial: dict[str, float]

    @property
    def unattributed(self) -> float:
        return 0.0 if self.by_trial else self.total


def billed_hours(rental: Rental, now: float) -> float:
    until = rental.ended.at if rental.ended else now
    return max(MINIMUM_S, until - rental.launched_at) / 3600


def is_free(rental: Rental) -> bool:
    """EC2 waives an instance that it reclaims in its first hour, but not its disk or address."""
    ended = rental.ended
    if not ended or not ended.observed:
        return False
    in_first_hour = ended.at - rental.launched_at < 3600
    return ended.reason == NEVER_RAN or (ended.reason == RECLAIMED and in_first_hour)


def attempt_seconds(attempt: Claim | End, now: float) -> float:
    return max(0.0, (attempt.ended_at if isinstance(attempt, End) else now) - attempt.started_at)


def paid(history: History, now: float) -> Costs:
    return _costs(history, now, lambda each: 0 if is_free(each) else each.launch.price_usd_h)


def at_on_demand_prices(history: History, now: float) -> Costs:
    return _costs(history, now, lambda rental: rental.launch.on_demand_usd_h)


def _costs(history: History, now: float, price: Callable[[Rental], float]) -> Costs:
    by_rental = {
        rental.name: (price(rental) + rental.launch.extras_usd_h) * billed_hours(rental, now)
        for rental in history.rentals()
    }
    seconds: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for trial in history.trials:
        for attempt in history.attempts(trial.id):
            ran_s = max(_SHORTEST_ATTEMPT_S, attempt_seconds(attempt, now))
            seconds[attempt.rental][trial.id] += ran_s
    # An instance's whole cost, boot and idle time included, goes to its trials by run time.
    direct: defaultdict[str, float] = defaultdict(float)
    for name, cost in by_rental.items():
        busy_s = sum(seconds[name].values())
        for trial_id, ran_s in seconds[name].items():
            direct[trial_id] += cost * ran_s / busy_s
    # Instances that ran nothing are shared by all trials, in proportion.
    total, attributed = sum(by_rental.values(), 0.0), sum(direct.values())
    scale = total / attributed if attributed else 0
    return Costs(total, by_rental, {key: cost * scale for key, cost in direct.items()})
