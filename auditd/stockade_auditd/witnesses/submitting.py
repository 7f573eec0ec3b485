"""The log's side of c2sp.org/tlog-witness. A witness that is down delays its own cosignatures only."""

import asyncio
from collections import Counter
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

from stockade_auditd import clock
from stockade_auditd.auditd import Auditd
from stockade_auditd.signing import SignedCheckpoint
from stockade_auditd.witnesses.cosignatures import HOUR_MS, Cosignatures
from stockade_auditd.witnesses.settings import WitnessSettings
from stockade_evidence.entry import PLATFORM_LOG
from stockade_evidence.errors import VerificationError
from stockade_evidence.witnessing import protocol
from stockade_evidence.witnessing.cosignature import WitnessKey
from stockade_services.errors import InvalidArgument
from stockade_services.logs import get_logger

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 10
PACK_SECONDS = 5
FAILURES_BEFORE_ALERT = 3
_UNKNOWN_LOG = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
logger = get_logger()


class _Failed(Exception):
    """In words that hold nothing of the witness's reply."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.status = status


class _Conflict(_Failed):
    """The witness holds a history that the log does not extend."""


class Submitter:
    """For one witness."""

    def __init__(self, auditd: Auditd, settings: WitnessSettings) -> None:
        self._auditd, self._settings = auditd, settings
        self._kept = Cosignatures(auditd)
        self.key = WitnessKey.parse(settings.key)
        self._failures: Counter[str] = Counter()
        self._resting_until: dict[str, int] = {}
        self._conflicts: set[str] = set()

    def follows(self, log: str) -> bool:
        return not self._settings.logs or log in self._settings.logs

    async def update(self) -> None:
        """Each log that has grown, and each hour one that has not, so that its date moves on."""
        async with self._auditd.leases.hold(f"witness {self.key}") as mine, _client() as http:
            for log, size in sorted((await self._auditd.trees.sizes()).items()) if mine else ():
                if not self.follows(log) or self._resting_until.get(log, 0) > clock.now_ms():
                    continue
                last = await self._last(self._auditd.notary.origin(log))
                if last and last[0] == size and last[1] > clock.now_ms() - HOUR_MS:
                    continue
                try:
                    await self._submit(http, log, await self._auditd.notary.checkpoint(log))
                    del self._failures[log]
                except _Failed as failure:
                    await self._failed(log, failure, expected=bool(last or self._settings.logs))
                    if not failure.status:
                        return

    async def offer(self, heads: dict[str, SignedCheckpoint]) -> None:
        """A pack's own checkpoints, if the witness is quick. `update` tells of its failures."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PACK_SECONDS), _client() as http:
                for log in filter(self.follows, heads):
                    with suppress(_Failed):
                        await self._submit(http, log, heads[log])

    async def _last(self, origin: str) -> tuple[int, int] | None:
        newest = await self._kept.newest(origin)
        return next(((row.size, row.stored_ms) for row in newest if row.key == str(self.key)), None)

    async def _submit(self, http: "httpx.AsyncClient", log: str, head: SignedCheckpoint) -> None:
        trees, size = self._auditd.trees, head.checkpoint.size
        old, _ = await self._last(head.checkpoint.origin) or (0, 0)
        signed = protocol.for_witnesses(head.note, head.chain.keys)
        for _ in range(2):
            if old > (await trees.head(log)).size:
                raise _Conflict(f"It has seen {old} entries, which is more than the log has.", 409)
            if old > size:
                return  # Another process has sent a newer one.
            proof = await trees.consistency(log, old, size) if old else []
            status, text = await self._post(http, protocol.AddCheckpoint(old, tuple(proof), signed))
            if status != HTTPStatus.CONFLICT:
                break
            try:
                old = protocol.parse_size(text.removesuffix("\n"))
            except VerificationError:
                raise _Failed("It answered 409 with no size.", status) from None
        if status == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise _Conflict(f"The log does not extend the {old} entries that it has seen.", status)
        if status != HTTPStatus.OK:
            hint = " It may lack this log's origin or present key." if status in _UNKNOWN_LOG else ""
            raise _Failed(f"It answered {status}.{hint}", status)
        try:
            await self._kept.add(log, self.key, head.note + text, configured=True)
        except InvalidArgument as error:
            raise _Failed(error.message, status) from None

    async def _post(self, http: "httpx.AsyncClient", request: protocol.AddCheckpoint) -> tuple[int, str]:
        import httpx

        url, body = str(self._settings.url).rstrip("/") + protocol.PATH, b""
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                http.stream("POST", url, content=str(request).encode()) as response,
            ):
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) > protocol.MAX_BODY_BYTES:
                        raise _Failed(f"Its answer is over {protocol.MAX_BODY_BYTES} bytes.")
                return response.status_code, body.decode(errors="replace")
        except (httpx.HTTPError, OSError) as error:
            raise _Failed(f"It could not be reached ({type(error).__name__}).") from None

    async def _failed(self, log: str, failure: _Failed, *, expected: bool) -> None:
        """A witness need not know every org's log, unless it was named for it or has cosigned it before."""
        origin, cause = self._auditd.notary.origin(log), str(failure)
        logger.warning("a witness did not cosign", witness=self.key.name, origin=origin, cause=cause)
        details, resource = {"origin": origin, "cause": cause}, ("witness", self.key.name)
        if isinstance(failure, _Conflict):
            if origin not in self._conflicts:
                self._conflicts.add(origin)
                for told in dict.fromkeys([PLATFORM_LOG, log]):
                    await self._auditd.alert(told, "witness_conflict", resource, **details)
        elif failure.status in _UNKNOWN_LOG and not expected and log != PLATFORM_LOG:
            self._resting_until[log] = clock.now_ms() + HOUR_MS // 4
        else:
            self._failures[log] += 1
            if self._failures[log] == FAILURES_BEFORE_ALERT:
                await self._auditd.alert(PLATFORM_LOG, "witness_failing", resource, **details)


def _client() -> "httpx.AsyncClient":
    import httpx  # Most installs have no witness, and start sooner without it.

    return httpx.AsyncClient(timeout=TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"})
