"""Durations, sizes and money, as people write them."""

import re
from datetime import datetime

_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(sec|min|hr|[smhd])\s*")
_SIZE = re.compile(rf"({_NUMBER})\s*([kmgt])(?:i?b)?")
_GIGABYTES = {"k": 2.0**-20, "m": 2.0**-10, "g": 1.0, "t": 2.0**10}


def seconds(value: object) -> float:
    text = str(value).strip().lower()
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text):
        raise ValueError(f"`{value}` is not a duration. Give a unit, as in 45s, 90m or 1h30m.")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def gigabytes(value: object) -> float:
    """GB and GiB mean the same, as they do on a GPU's box and in EC2's tables."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError(f"`{value}` is not a size. Give a unit, as in 500MB or 24GB.")
    return float(match[1]) * _GIGABYTES[match[2]]


def dollars(value: object) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    match = re.fullmatch(rf"\$?\s*({_NUMBER})", str(value).strip())
    if not match:
        raise ValueError(f"`{value}` is not an amount in USD. Write it as 5, 0.50 or $5.")
    return float(match[1])


def moment(value: str, now: float) -> float:
    """A duration from `now`, or a date and time, which is local unless it gives its offset."""
    text = value.strip()
    try:
        if re.match(r"\d{4}-\d\d-\d\d[T ]\d", text):
            return datetime.fromisoformat(text).timestamp()
        return now + seconds(text)
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            f"`{value}` is not a deadline. Give a duration such as 8h, or a date and time such as "
            "2027-01-31 09:00."
        ) from None
