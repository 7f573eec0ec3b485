"""The install's records, read for the period that a question or an answer is about."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from stockade.answers import checks
from stockade.answers.checks import Facts, Verdict
from stockade.answers.library import Answer

Window = tuple[datetime | None, datetime | None]
"""From and to. The install takes None as 30 days back, and as now."""

MAX_DAYS = 3660
_DAYS = {"day": 1, "week": 7, "month": 31, "quarter": 92, "year": 365}
_COUNTS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_RECENT = re.compile(
    r"\b(?:past|last|previous|preceding|prior|this) ((?:[\w()-]+ ){0,3}?)"
    r"(?:\d+-)?(day|week|month|quarter|year)s?\b"
)
_YEAR = re.compile(r"\b(in|during|throughout|since) (20\d\d)\b")
_ALL_TIME = re.compile(r"\b(?:ever|since|to date)\b")


def period_of(question: str, now: datetime) -> Window | None:
    """What "in the past 12 months" or "during 2026" means. Where that is unclear, the longer reading."""
    text = question.casefold()
    if recent := _RECENT.search(text):
        words = [word for word in recent[1].split() if word not in ("calendar", "fiscal", "full")]
        digits = re.search(r"\d{1,4}", recent[0])
        count = int(digits[0]) if digits else 1 if not words else MAX_DAYS
        if not digits and len(words) == 1 and words[0] in _COUNTS:
            count = _COUNTS.index(words[0]) + 1
        days = -(-count * 365 // 12) if recent[2] == "month" and count > 1 else count * _DAYS[recent[2]]
        if recent[2] == "year" and words != recent[1].split():
            days += 365
        return now - timedelta(min(max(days, 1), MAX_DAYS)), None
    if (year := _YEAR.search(text)) and int(year[2]) <= now.year:
        start = datetime(int(year[2]), 1, 1, tzinfo=UTC)
        return start, None if year[1] == "since" else min(start.replace(year=start.year + 1), now)
    return (now - timedelta(MAX_DAYS), None) if _ALL_TIME.search(text) else None


@dataclass
class Records:
    fetch: Callable[[datetime | None, datetime | None], Facts]
    library: Path
    window: Window = (None, None)
    stale_days: int = checks.STALE_DAYS
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    _read: dict[Window, Facts] = field(default_factory=dict)

    def verdict(self, answer: Answer, question: str = "") -> Verdict:
        """The records must cover a period that is asked about. `period_days` only looks further back."""
        asked = window = period_of(question, self.now) or self.window
        if answer.period_days and not asked[0]:
            window = (asked[1] or self.now) - timedelta(answer.period_days), asked[1]
        if answer.checks and window not in self._read:
            self._read[window] = self.fetch(*window)
        facts = self._read.get(window, {})
        verdict = checks.verify(answer, facts, self.library, self.now.date(), self.stale_days)
        if answer.checks and asked[0] and verdict.status != "false":
            used = {name.partition(":")[2] for name in answer.checks}
            starts = [
                it["coverage"]["from"] for it in facts["controls"] if it["id"] in used and "coverage" in it
            ]
            starts.append(facts.get("in_force", {}).get("recorded_since"))
            if not all(starts) or max(map(datetime.fromisoformat, starts)) > asked[0]:
                why = f"the period starts on {asked[0].date()}, before the records do"
                return Verdict(answer.id, "unverified", why)
        return verdict
