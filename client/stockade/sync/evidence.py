# Generated from ../aio/evidence.py by `make generate`. Do not edit.
"""Control results and evidence packs. They need the `audit` scope; an operator's key covers every org."""

import io
import os
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stockade.errors import InvalidRequest, ServerError
from stockade.sync.transport import Transport, segment
from stockade_evidence.errors import VerificationError
from stockade_evidence.pack import unpack

TIMEOUT = 3600.0


def _window(start: datetime | None, end: datetime | None) -> dict[str, Any]:
    return {name: edge and edge.astimezone(UTC).isoformat() for name, edge in (("from", start), ("to", end))}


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
