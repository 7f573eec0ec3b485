"""Lets the gateway's generated stubs call servicers that run behind `grpc_testing`, with no socket."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import grpc_testing
from google.protobuf import descriptor_pool

from stockade_services import errors, rpc
from tests.gateway.inprocess.faults import stop_if_killed

_threads = ThreadPoolExecutor(256, "grpc-testing")


def _blocking(wait):
    return asyncio.get_running_loop().run_in_executor(_threads, wait)


class Service:
    """A stand-in for one daemon. Its methods block, take `(request, context)`, and raise Stockade's errors.

    `down` makes it unreachable. `faults["Method"]` is an error that the method raises, and `hanging` holds
    the names of methods that do not answer.
    """

    implements = ()
    """The full names of its gRPC services."""

    def __init__(self):
        self.down = False
        self.faults = {}
        self.hanging = set()
        self.calls = []
        self.changed = threading.Condition()
        services = map(descriptor_pool.Default().FindServiceByName, self.implements)
        self.server = grpc_testing.server_from_dictionary(
            dict.fromkeys(services, _Servicer(self)), grpc_testing.strict_real_time()
        )

    def requests(self, method):
        return [request for name, request in self.calls if name == method]


class _Servicer:
    def __init__(self, service):
        self._service = service

    def __getattr__(self, name):
        service = self._service
        method = getattr(service, name)  # At each call, so that a test can replace it.

        def begin(request, context):
            service.calls.append((name, request))
            with service.changed:
                while name in service.hanging and context.is_active():
                    service.changed.wait(0.02)
            if name in service.faults:
                raise service.faults[name]

        def answer(request, context):
            try:
                begin(request, context)
                if inspect.isgenerator(request) or hasattr(request, "__next__"):
                    return method(request, context)
                with service.changed:
                    service.changed.notify_all()
                    reply = method(request, context)
                    return type(reply).FromString(reply.SerializeToString())
            except errors.StockadeError as error:
                return _refuse(context, error)

        def stream(request, context):
            try:
                begin(request, context)
                yield from method(request, context)
            except errors.StockadeError as error:
                _refuse(context, error)

        return stream if inspect.isgeneratorfunction(method) else answer


def _refuse(context, error):
    kind = next(kind for kind in type(error).__mro__ if kind in errors.KINDS.values())
    context.set_trailing_metadata([(rpc.KIND_KEY, kind.default_code), (rpc.CODE_KEY, error.code)])
    context.set_code(grpc.StatusCode[error.grpc_status])
    context.set_details(error.message)


class Channel:
    """What `stockade_services.rpc.connect` gives. `find` returns the service that now has the address."""

    def __init__(self, find, peer):
        self.find, self.peer = find, peer

    def unary_unary(self, path, **_):
        return lambda request, timeout=None: _Call(
            self, path, request, timeout or rpc.UNARY_DEADLINE
        ).result()

    def unary_stream(self, path, **_):
        return lambda request=None, timeout=None: _Call(self, path, request, timeout)

    stream_unary = stream_stream = unary_stream

    async def close(self):
        pass

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass


class _Call:
    def __init__(self, channel, path, request, timeout):
        self._channel, self._request, self._timeout = channel, request, timeout
        self._method = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))
        self._rpc = self._feeding = None

    def _started(self):
        stop_if_killed()
        if self._rpc is None:
            if (service := self._channel.find()).down:
                self._check((), grpc.StatusCode.UNAVAILABLE, "")
            method = self._method
            shape = "_".join(
                "stream" if s else "unary" for s in (method.client_streaming, method.server_streaming)
            )
            request = () if method.client_streaming else (self._request,)
            self._rpc = getattr(service.server, f"invoke_{shape}")(method, (), *request, self._timeout)
            if method.client_streaming and self._request is not None:
                self._feeding = asyncio.create_task(self._feed())
        return self._rpc

    async def _feed(self):
        try:
            if hasattr(self._request, "__aiter__"):
                async for message in self._request:
                    await self.write(message)
            else:
                for message in self._request:
                    await self.write(message)
        except Exception:
            self._rpc.cancel()
            raise
        await self.done_writing()

    def _check(self, trailers, code, details):
        if code is not grpc.StatusCode.OK:
            failure = grpc.aio.AioRpcError(code, None, tuple(trailers or ()), details)
            raise rpc.translate(failure, self._channel.peer)

    async def _ending(self):
        try:
            return await _blocking(self._rpc.termination)
        except ValueError:  # It was cancelled, perhaps because its source of requests failed.
            if self._feeding:
                await self._feeding
            raise asyncio.CancelledError from None

    async def result(self):
        self._started()
        try:
            response, *status = await self._ending()
        finally:
            self.cancel()
        self._check(*status)
        return response

    def __await__(self):
        return self.result().__await__()

    async def read(self):
        try:
            return await _blocking(self._started().take_response)
        except ValueError:
            self._check(*await self._ending())
            return grpc.aio.EOF
        except asyncio.CancelledError:
            self.cancel()
            raise

    async def __aiter__(self):
        try:
            while (message := await self.read()) is not grpc.aio.EOF:
                yield message
        finally:
            self.cancel()

    async def write(self, message):
        self._started().send_request(message)

    async def done_writing(self):
        self._started().requests_closed()

    def cancel(self):
        with suppress(AttributeError):
            self._rpc.cancel()
        if self._feeding and not self._feeding.done():
            self._feeding.cancel()
        return True
