# Generated from ../aio/evidence.py by `make generate`. Do not edit.
"""Control results and evidence packs. They need the `audit` scope; an operator's key covers every org."""

import io
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stockade.errors import InvalidRequest, ServerError
from stockade.sync.transport import Transport, segment
from stockade_evidence.errors import VerificationError
from stockade_evidence.pack import unpack

TIMEOUT = 3600.0


def _time(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None


def _window(start: datetime | None, end: datetime | None) -> dict[str, Any]:
    return {"from": _time(start), "to": _time(end)}


class Evidence:
    """A window ends now and lasts 30 days, unless it is given."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def assessment(self, start: datetime | None = None, end: datetime | None = None) -> dict[str, Any]:
        """The `controls` with their exceptions, the `inventory` and the recorded `configuration`."""
        path = "/v1/evidence/assessment"
        return dict(self._transport.json("GET", path, params=_window(start, end), timeout=TIMEOUT))

    def pack(
        self,
        out: str | os.PathLike[str],
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        sample_size: int | None = None,
        seed: str | None = None,
    ) -> Path:
        """Write a signed pack to a new or empty directory."""
        directory = _vacant(out)
        body = _window(start, end) | {"sample_size": sample_size, "seed": seed}
        response = self._transport.request("POST", "/v1/evidence/packs", json=body, timeout=TIMEOUT)
        return _unpack(response.content, directory)

    def poam(self, start: datetime | None = None, end: datetime | None = None) -> dict[str, Any]:
        """The plan of action: its `items`, the most urgent first, and its `deviations`."""
        return dict(
            self._transport.json("GET", "/v1/evidence/poam", params=_window(start, end), timeout=TIMEOUT)
        )

    def edit_poam(
        self,
        ids: str | Sequence[str],
        *,
        owner: str | None = None,
        status: str | None = None,
        plan: str | None = None,
        planned_at: datetime | None = None,
    ) -> None:
        """Needs the `admin` scope, as deviations do. What is not given stays as it is."""
        body = {"owner": owner, "status": status, "plan": plan, "planned_at": _time(planned_at)}
        named = {"ids": [ids] if isinstance(ids, str) else list(ids)}
        self._transport.request("PATCH", "/v1/evidence/poam", json=body | named, timeout=TIMEOUT)

    def request_deviation(
        self,
        item: str,
        kind: str,
        *,
        by: str,
        reason: str,
        expires_at: datetime,
        adjusted_severity: str | None = None,
    ) -> dict[str, Any]:
        """`kind` is "false-positive", "operational-requirement" or "risk-adjustment"."""
        body = {"item": item, "kind": kind, "by": by, "reason": reason}
        terms = {"expires_at": _time(expires_at), "adjusted_severity": adjusted_severity}
        return dict(
            self._transport.json("POST", "/v1/evidence/deviations", json=body | terms, timeout=TIMEOUT)
        )

    def decide_deviation(self, id: str, decision: str, *, by: str, reason: str = "") -> dict[str, Any]:
        """`decision` is "approved", "rejected" or "withdrawn"."""
        body = {"decision": decision, "by": by, "reason": reason}
        return dict(
            self._transport.json("POST", f"/v1/evidence/deviations/{segment(id)}/decisions", json=body)
        )

    def access_review(
        self, start: datetime | None = None, end: datetime | None = None
    ) -> list[dict[str, Any]]:
        """Every key and operator, with its scopes, who made it and its last use."""
        found = self._transport.json(
            "GET", "/v1/evidence/access", params=_window(start, end), timeout=TIMEOUT
        )
        return list(found["access_review"])

    def filed(self) -> list[dict[str, Any]]:
        """The packs that were filed unasked, one for each month."""
        return list(self._transport.json("GET", "/v1/evidence/packs"))

    def filed_pack(self, month: str, out: str | os.PathLike[str]) -> Path:
        """Write the pack of a month, such as "2026-11", to a new or empty directory."""
        directory = _vacant(out)
        response = self._transport.request("GET", f"/v1/evidence/packs/{segment(month)}")
        return _unpack(response.content, directory)


def _vacant(out: str | os.PathLike[str]) -> Path:
    directory = Path(out)
    if directory.exists() and any(directory.iterdir()):
        raise InvalidRequest(f"{directory} is not empty. A pack must be alone in its directory to verify.")
    return directory


def _unpack(data: bytes, directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(dir=directory) as draft:
            unpack(io.BytesIO(data), Path(draft))
            for path in list(Path(draft).iterdir()):
                path.rename(directory / path.name)
    except VerificationError as error:
        raise ServerError(f"The pack cannot be unpacked: {error}.") from None
    return directory
