"""A pack's sample, and the draws that came before it."""

import heapq

from stockade_evidence.controls.executions import CREATED, Execution
from stockade_evidence.controls.period import DRAWN, PACKED, Period
from stockade_evidence.controls.record import Record
from stockade_evidence.entry import PLATFORM_LOG, Json, format_time
from stockade_evidence.errors import VerificationError
from stockade_evidence.excerpt import Excerpt
from stockade_evidence.sample import member, rank

BY_RECORDS = "the period's records"
BY_CALLER = "whoever asked for this pack"


class PackSample:
    """Its size and seed are those of a record in the log, so no draw leaves no trace."""

    def __init__(self, period: Period, excerpt: Excerpt, draw_id: str) -> None:
        asked = next((each for each in period.draws if each.id == draw_id and each.name == DRAWN), None)
        if asked is None or (asked.details["from"], asked.details["to"]) != (period.start, period.end):
            raise VerificationError("the log has no record of this sample's draw")
        self._period, self._asked = period, asked
        self._origins = {log: section.checkpoint.origin for log, section in excerpt.sections.items()}
        self._seed: str = asked.details["seed"] or period.default_seed()
        self._population = 0
        self._lowest: list[tuple[int, str, int, Json]] = []

    def see(self, record: Record) -> None:
        if record.name == CREATED and record.at in self._period.window:
            self._population += 1
            log, index = record.event["tenant"]["org_id"] or PLATFORM_LOG, record.event["log"]["index"]
            add = heapq.heappush if len(self._lowest) < self._asked.details["count"] else heapq.heappushpop
            add(self._lowest, (-rank(self._origins[log], self._seed, index), log, index, record.event))

    def judge(self, execution: Execution) -> None:
        """The population is of records."""

    def document(self) -> Json:
        return {
            "seed": self._seed,
            "seed_chosen_by": BY_CALLER if self._asked.details["seed"] else BY_RECORDS,
            "draw": _listed(self._asked),
            "earlier_draws": [_listed(draw) for draw in self._period.draws if self._is_earlier(draw)],
            "population": self._population,
            "sample": [
                member(index, event) | {"log": log} for _, log, index, event in sorted(self._lowest)[::-1]
            ],
        }

    def _is_earlier(self, draw: Record) -> bool:
        """A pack that names no draw is from before draws were recorded, and stands for its own."""
        is_draw = draw.name == DRAWN or (draw.name == PACKED and "draw_id" not in draw.details)
        return is_draw and draw.event["log"]["index"] < self._asked.event["log"]["index"]


def _listed(draw: Record) -> Json:
    actor = draw.event["actor"]
    return {
        "event_id": draw.id,
        "at": format_time(draw.at),
        "asked_by": f"{actor['type']} {actor['subject'] or actor['id']}",
        **{name: draw.details.get(name) for name in ("from", "to", "count")},
        "seed": draw.details.get("seed") or ("the default" if draw.name == DRAWN else "not recorded"),
    }
