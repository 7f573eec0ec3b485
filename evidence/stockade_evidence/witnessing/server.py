"""The witness's side of c2sp.org/tlog-witness, for every log that the trusted keys sign."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.merkle import EMPTY_ROOT, verify_consistency
from stockade_evidence.report import Report
from stockade_evidence.textfiles import read_text
from stockade_evidence.watch import LATEST_FILE
from stockade_evidence.witnessing import protocol
from stockade_evidence.witnessing.cosignature import Cosigner
from stockade_evidence.witnessing.cosigning import COSIGNED_FILE, CosigningWitness, locked
from stockade_evidence.witnessing.protocol import AddCheckpoint

Answer = tuple[HTTPStatus, str]
_NO_CHAIN = KeyChain((), ())
_MONITORED = re.compile(r"/([0-9a-f]{64})/checkpoint")


@dataclass
class WitnessService:
    """Each log has a directory, named by the hash of its origin, that is laid out as a watch's is."""

    directory: Path
    trust: Trust
    cosigner: Cosigner
    on_report: Callable[[Report], None]
    _forked: set[str] = field(default_factory=set)

    def add_checkpoint(self, body: bytes) -> Answer:
        try:
            request = AddCheckpoint.parse(body.decode())
        except (VerificationError, UnicodeDecodeError) as error:
            return HTTPStatus.BAD_REQUEST, f"{error}\n"
        offered = Checkpoint.of(request.signed)
        if offered.origin.rpartition("/")[0] not in {key.name for key in self.trust.keys}:
            return HTTPStatus.NOT_FOUND, "this witness does not know that log\n"
        try:
            self.trust.check_checkpoint(request.signed, _NO_CHAIN)
        except VerificationError as error:
            return HTTPStatus.FORBIDDEN, f"{error}\n"
        if request.old_size > offered.size:
            return HTTPStatus.BAD_REQUEST, "the old size is above the checkpoint's\n"
        folder = self.directory / "logs" / sha256(offered.origin.encode()).hexdigest()
        with locked(folder):
            return self._add(folder, request, offered)

    def _add(self, folder: Path, request: AddCheckpoint, offered: Checkpoint) -> Answer:
        latest = folder / LATEST_FILE
        kept = Checkpoint.of(read_text(latest)) if latest.exists() else Checkpoint("", 0, EMPTY_ROOT)
        if request.old_size != kept.size:
            return HTTPStatus.CONFLICT, f"{kept.size}\n"
        witness = CosigningWitness(folder, self.trust, self.cosigner)
        try:
            _check_proof(kept, offered, request.proof)
        except VerificationError as error:
            # Anyone can send a true checkpoint with a wrong proof. Only two roots for one size are an alarm.
            if 0 < kept.size == offered.size and kept != offered and offered.origin not in self._forked:
                self._forked.add(offered.origin)
                self.on_report(witness.observe_locked(request.signed, _NO_CHAIN, lambda *_: ()))
            return HTTPStatus.UNPROCESSABLE_ENTITY, f"{error}\n"
        report = witness.observe_locked(request.signed, _NO_CHAIN, lambda *_: request.proof)
        if offered != kept:
            self.on_report(report)
        return HTTPStatus.OK, witness.cosigned.removeprefix(request.signed)

    def latest(self, origin_hash: str) -> Answer:
        path = self.directory / "logs" / origin_hash / COSIGNED_FILE
        return (HTTPStatus.OK, read_text(path)) if path.exists() else (HTTPStatus.NOT_FOUND, "no such log\n")

    def bind(self, host: str, port: int) -> ThreadingHTTPServer:
        return ThreadingHTTPServer((host, port), lambda *arguments: _Handler(self, *arguments))


def _check_proof(kept: Checkpoint, offered: Checkpoint, proof: tuple[bytes, ...]) -> None:
    if kept.size:
        verify_consistency(kept.size, offered.size, proof, kept.root, offered.root)
    elif proof or (not offered.size and offered.root != EMPTY_ROOT):
        raise VerificationError("an empty tree takes no proof, and has one root")


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(self, service: WitnessService, *arguments: object) -> None:
        self._service = service
        super().__init__(*arguments)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path != protocol.PATH:
            self._send(HTTPStatus.NOT_FOUND, "no such call\n")
        elif not re.fullmatch(r"[0-9]{1,18}", length):
            self._send(HTTPStatus.LENGTH_REQUIRED, "give a Content-Length\n")
        elif int(length) > protocol.MAX_BODY_BYTES:
            self._send(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"at most {protocol.MAX_BODY_BYTES} bytes\n")
        else:
            self._answer(lambda: self._service.add_checkpoint(self.rfile.read(int(length))))

    def do_GET(self) -> None:
        if match := _MONITORED.fullmatch(self.path):
            self._answer(lambda: self._service.latest(match[1]))
        else:
            self._send(HTTPStatus.NOT_FOUND, "no such call\n")

    def _answer(self, work: Callable[[], Answer]) -> None:
        try:
            self._send(*work())
        except VerificationError as error:
            self.log_error("%s", error)
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, "the witness cannot use its state\n")

    def _send(self, status: HTTPStatus, text: str) -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        sized = status == HTTPStatus.CONFLICT
        self.send_header("Content-Type", protocol.SIZE_TYPE if sized else "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Reports go to `on_report`."""
