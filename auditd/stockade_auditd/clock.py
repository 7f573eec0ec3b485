"""Milliseconds since the epoch: the one form of time that auditd stores."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
LAST_MS = (datetime(9000, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def from_ms(ms: int) -> datetime:
    return _EPOCH + ms * _MILLISECOND


def parse_ms(text: str) -> int:
    return to_ms(datetime.fromisoformat(text))


def format_ms(ms: int) -> str:
    """The same text as `entry.format_time` gives, at a fraction of the cost."""
    return f"{_format_second(ms // 1000)}.{ms % 1000:03}Z"


@lru_cache(maxsize=64)
def _format_second(second: int) -> str:
    return from_ms(second * 1000).isoformat()[:19]
