"""Reads the bodies of uploads as they arrive, holding none of them whole."""

import zlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator

from python_multipart import MultipartParser
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import parse_options_header

from stockade_services.errors import InvalidArgument

MAX_FILES = 10_000
_MAX_HEADER_BYTES = 16 << 10
_PIECE_BYTES = 1 << 18

Content = AsyncGenerator[bytes, None]


async def gunzipped(body: AsyncIterable[bytes]) -> Content:
    inflater = zlib.decompressobj(wbits=31)
    try:
        async for piece in body:
            while piece:
                if inflater.eof:
                    inflater = zlib.decompressobj(wbits=31)  # A gzip file may be several, end to end.
                yield inflater.decompress(piece, _PIECE_BYTES)
                piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error:
        raise InvalidArgument("The body is not gzip, though its Content-Encoding says so.") from None
    if not inflater.eof:
        raise InvalidArgument("The gzip body is cut short.")


class FormFiles:
    """The parts named "file" of a multipart body. Read each part's content before asking for the next."""

    def __init__(self, content_type: str, body: AsyncIterable[bytes]) -> None:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary or len(boundary) > 200:
            raise InvalidArgument("A multipart body needs a boundary in its Content-Type.")
        self._body = aiter(body)
        self._steps: deque[tuple[str, bytes]] = deque()
        self._headers = bytearray()
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._header,
                "on_header_value": self._header,
                "on_header_end": lambda: self._headers.extend(b"\n"),
                "on_headers_finished": self._begin,
                "on_part_data": lambda data, start, end: self._steps.append(("data", bytes(data[start:end]))),
                "on_part_end": lambda: self._steps.append(("part end", b"")),
                "on_end": lambda: self._steps.append(("end", b"")),
            },
        )

    async def __aiter__(self) -> AsyncIterator[tuple[str, Content]]:
        count = 0
        while (step := await self._next())[0] != "end":
            if step[0] == "begin":
                count += 1
                if count > MAX_FILES:
                    raise InvalidArgument(f"One upload holds at most {MAX_FILES} files.")
                options = parse_options_header(step[1])[1]
                if options.get(b"name") == b"file":
                    yield _path(options.get(b"filename", b"")), self._content()

    async def _content(self) -> Content:
        while (step := await self._next())[0] == "data":
            yield step[1]

    async def _next(self) -> tuple[str, bytes]:
        while not self._steps:
            piece = await anext(self._body, None)
            if piece is None:
                raise InvalidArgument("The multipart body is cut short.")
            try:
                self._parser.write(piece)
            except MultipartParseError:
                raise InvalidArgument("The multipart body is malformed.") from None
        return self._steps.popleft()

    def _header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]
        if len(self._headers) > _MAX_HEADER_BYTES:
            raise InvalidArgument("The headers of a part are over 16 KiB.")

    def _begin(self) -> None:
        name = b"content-disposition"
        lines = (line for line in bytes(self._headers).split(b"\n") if line.lower().startswith(name))
        self._steps.append(("begin", next(lines, b"")[len(name) :]))
        self._headers.clear()


def _path(filename: bytes) -> str:
    """Undoes the three escapes of the HTML standard, which are all that clients apply."""
    try:
        return filename.decode().replace("%22", '"').replace("%0A", "\n").replace("%0D", "\r")
    except UnicodeDecodeError:
        raise InvalidArgument("A file's name is not UTF-8.") from None
