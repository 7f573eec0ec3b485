"""`--from` and `--to`, for the commands that look at a stretch of time."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

import typer


def _moment(text: str, days_past_a_date: int) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text.strip()) + timedelta(days_past_a_date), time(), UTC)
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text!r} is not like 2026-01-31 or 2026-01-31T09:00:00Z.") from None


def start_of(text: str) -> datetime:
    return _moment(text, 0)


def end_of(text: str) -> datetime:
    return _moment(text, 1)


From = Annotated[
    datetime | None,
    typer.Option("--from", metavar="TIME", parser=start_of, help="A date or time, in UTC."),
]
To = Annotated[
    datetime | None,
    typer.Option(
        "--to",
        metavar="TIME",
        parser=end_of,
        help="A date, which is included, or a time, which is not.",
    ),
]
