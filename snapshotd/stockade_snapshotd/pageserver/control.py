"""The socket on which the page server takes snapshotd's requests."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stockade_protos.snapshot.v1.pager_pb2 import PagerRequest, PagerResponse
from stockade_services import errors
from stockade_services.logs import get_logger
from stockade_snapshotd import pages
from stockade_snapshotd.pager import receive, send
from stockade_snapshotd.pageserver.table import Table

log = get_logger()


class Control:
    def __init__(self, table: Table, stop: Callable[[], None]) -> None:
        self._table = table
        self._stop = stop

    def listen(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen(1024)
        threading.Thread(target=self._accept, args=(listener,), name="control", daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError):
                threading.Thread(target=self._converse, args=(listener.accept()[0],), daemon=True).start()

    def _converse(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            request = PagerRequest.FromString(receive(connection))
            try:
                response = self._answer(request)
            except errors.StockadeError as error:
                response = PagerResponse(error_kind=error.default_code, error=error.message)
            except Exception as error:
                log.exception("request failed", request=request.WhichOneof("request"))
                response = PagerResponse(error_kind="internal", error=f"The page server failed: {error}")
            send(connection, response.SerializeToString())

    def _answer(self, request: PagerRequest) -> PagerResponse:
        response = PagerResponse()
        match request.WhichOneof("request"):
            case "serve":
                response.directory = self._table.serve(request.serve)
            case "release":
                response.fault = self._table.release(request.release)
            case "evict":
                self._table.evict(request.evict)
            case "differences":
                response.runs.extend(pages.to_pairs(self._table.differences(request.differences)))
            case "status":
                response.served.extend(self._table.status())
            case "close_idle":
                self._table.expire(linger=0)
            case "exit_if_idle":
                if self._table.retire_if_idle():
                    self._stop()
            case _:
                raise errors.NotSupported(
                    "The page server is of an earlier release. It is replaced when snapshotd restarts "
                    "while no restored guest runs."
                )
        return response
