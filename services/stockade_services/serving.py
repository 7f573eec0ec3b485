"""Being a daemon: a gRPC server with health and reflection, and a clean stop on SIGTERM."""

import asyncio
import faulthandler
import fcntl
import gc
import inspect
import os
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import grpc
import grpc.aio
import uvloop
from grpc_health.v1 import health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from stockade_services import disk, errors, fleet, logs, rpc, telemetry
from stockade_services.allocator import keep_no_spare_buffers
from stockade_services.config import ConfigError, ServiceSettings
from stockade_services.fleet import permissions
from stockade_services.fleet.membership import Member
from stockade_services.health import HealthServicer
from stockade_services.tasks import Tasks
from stockade_services.tls import Tls, require_tls_off_loopback

S = TypeVar("S", bound=ServiceSettings)
Context = grpc.aio.ServicerContext[Any, Any]
"""The second argument of a servicer's method."""

STOP_GRACE = 3.0
_HEALTH_SECONDS = 5.0
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# gRPC drops a reply whose trailers pass 8 KiB, and it spends up to 12 bytes on a character.
_MAX_MESSAGE_CHARACTERS = 600
log = logs.get_logger()


def run_daemon(settings: S, daemon: Callable[[S], AbstractAsyncContextManager[object]]) -> None:
    """Enter `daemon`, wait for SIGTERM or SIGINT, and leave it."""
    keep_no_spare_buffers()
    logs.configure(settings.service, settings.log_level)
    # A core dump would put keys and guest memory on disk. Children inherit both limits.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)  # A crash in a library is still named in the log.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with daemon(settings), Tasks() as tasks:
            tasks.every(_HEALTH_SECONDS, lambda: asyncio.to_thread(disk.refill), name="disk-reserve")
            # A full collection stops every request, for as long as it takes to visit all that was imported.
            gc.collect()
            gc.freeze()
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            log.info("started", pid=os.getpid())
            await stop.wait()
            log.info("stopping")
        log.info("stopped")

    state = settings.home.state(settings.service)
    with (state / f"daemon{settings.suffix}.lock").open("w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise ConfigError(f"{settings.service} already runs in {settings.home.path}.") from None
        with disk.reserving(state), fleet.joined(settings), telemetry.running(settings):
            uvloop.run(main())


class Server:
    """Add servicers with `add_…Servicer_to_server(servicer, server.grpc)`, then enter `listen`."""

    def __init__(self, interceptors: Sequence[grpc.aio.ServerInterceptor] = ()) -> None:
        member = fleet.current()
        self._member = member if member and member.listen_address else None
        pings = ("grpc.http2.min_ping_interval_without_data_ms", rpc.KEEPALIVE_MS // 2)
        self.grpc = grpc.aio.server(
            interceptors=[_Requests(self._member), *interceptors],
            options=[*rpc.MESSAGE_OPTIONS, ("grpc.so_reuseport", 0), pings],
        )
        self.port = 0
        self._services: list[str] = []
        add = self.grpc.add_generic_rpc_handlers

        def add_and_name(handlers: Sequence[Any]) -> None:
            self._services.extend(handler.service_name() for handler in handlers)
            add(handlers)

        self.grpc.add_generic_rpc_handlers = add_and_name  # type: ignore[method-assign,assignment]
        # Generated code adds each method both ways. For every call, grpc.aio then walks all registered ones.
        self.grpc.add_registered_method_handlers = lambda *_: None  # type: ignore[method-assign]

    @asynccontextmanager
    async def listen(self, *addresses: str, tls: Tls | None = None) -> AsyncIterator[None]:
        """Serve on `unix:PATH` and `HOST:PORT` addresses. `tls` applies to the latter.

        In a fleet, the daemon also takes mutual TLS at the address that `[fleet]` gives it.
        """
        status = HealthServicer(list(self._services))
        health_pb2_grpc.add_HealthServicer_to_server(status, self.grpc)
        await status.refresh()
        reflection.enable_server_reflection([*self._services, reflection.SERVICE_NAME], self.grpc)
        for address in addresses:
            self._bind(address, tls)
        if self._member and self._member.listen_address:
            self._bind(self._member.listen_address, self._member)
        await self.grpc.start()
        try:
            async with Tasks() as tasks:
                tasks.every(_HEALTH_SECONDS, status.refresh, name="health")  # For those who watch it.
                yield
        finally:
            await status.enter_graceful_shutdown()
            await self.grpc.stop(STOP_GRACE)

    def _bind(self, address: str, tls: Tls | Member | None) -> None:
        try:
            if address.startswith("unix:"):
                # The directory's mode is the only access control between services on one host.
                Path(address.removeprefix("unix:")).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                self.grpc.add_insecure_port(address)
            elif tls:
                self.port = self.grpc.add_secure_port(address, tls.server_credentials())
            else:
                require_tls_off_loopback(address.rpartition(":")[0], None)
                self.port = self.grpc.add_insecure_port(address)
        except (RuntimeError, OSError):
            raise ConfigError(f"Cannot listen on {address}: it is in use or not allowed.") from None


class _Requests(grpc.aio.ServerInterceptor):
    """Gives each call its request id, checks a remote caller, and turns what it raises into a status."""

    def __init__(self, member: Member | None) -> None:
        self._member = member

    def _admit(self, method: str, request: object, context: Context) -> None:
        if self._member and (caller := permissions.admit(self._member, context, method)):
            permissions.attribute(caller, request)

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: Any
    ) -> Any:
        handler = await continuation(details)
        if handler is None or details.method.startswith("/grpc."):
            return handler
        shape = "_".join(
            "stream" if streams else "unary"
            for streams in (handler.request_streaming, handler.response_streaming)
        )
        method = getattr(handler, shape)
        metadata = dict(details.invocation_metadata)
        offered, trace = metadata.get(rpc.REQUEST_ID_KEY), metadata.get(telemetry.TRACE_KEY)

        async def answer(request: Any, context: Context) -> Any:
            logs.begin_request(offered)
            try:
                with telemetry.served(details.method, trace):
                    self._admit(details.method, request, context)
                    return await method(request, context)
            except Exception as error:
                await _abort(context, details.method, error)

        async def stream(request: Any, context: Context) -> AsyncIterator[Any]:
            logs.begin_request(offered)
            try:
                with telemetry.served(details.method, trace):
                    self._admit(details.method, request, context)
                    async with aclosing(method(request, context)) as replies:
                        async for reply in replies:
                            yield reply
            except Exception as error:
                await _abort(context, details.method, error)

        return handler._replace(**{shape: stream if inspect.isasyncgenfunction(method) else answer})


async def _abort(context: Context, method: str, error: Exception) -> NoReturn:
    if isinstance(error, grpc.aio.AbortError):
        raise error
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, errors.DiskFull) and disk.is_full_error(error):
        log.warning("call found a disk full", method=method, exc_info=error)
        error = disk.full()
    elif isinstance(error, errors.StockadeError):
        log.info("call refused", method=method, code=error.code)
    else:
        log.error("call failed", method=method, exc_info=error)
        error = errors.StockadeError(
            f"An internal error ({type(error).__name__}) ended this call. "
            f"The service's log has it under request {logs.request_id.get()}."
        )
    kind = next(kind for kind in type(error).__mro__ if kind in errors.KINDS.values())
    trailers = [(rpc.KIND_KEY, vars(kind)["default_code"]), (rpc.CODE_KEY, error.code)]
    if error.retry_after is not None:
        trailers.append((rpc.RETRY_KEY, str(error.retry_after)))
    message = error.message[:_MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
    await context.abort(grpc.StatusCode[error.grpc_status], message, tuple(trailers))
