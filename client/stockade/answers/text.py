"""A text file as people save it, and how to write it back the same way."""

import codecs
from dataclasses import dataclass
from typing import Self

from stockade.errors import InvalidRequest

_MARKS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))


@dataclass(frozen=True)
class Text:
    text: str
    encoding: str
    mark: bytes = b""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        for mark, encoding in _MARKS:
            if data.startswith(mark):
                try:
                    return cls(data.removeprefix(mark).decode(encoding), encoding, mark)
                except UnicodeDecodeError as error:
                    raise InvalidRequest(f"The file says it is {encoding}, but is not: {error}.") from None
        unmarked = ["utf-16-be" if data[0] == 0 else "utf-16-le"] if b"\0" in data[:16] else []
        for encoding in (*unmarked, "utf-8"):
            try:
                return cls(data.decode(encoding), encoding)
            except UnicodeDecodeError:
                continue
        # Any other one-byte code page comes back byte for byte this way.
        return cls(data.decode("cp1252", "surrogateescape"), "cp1252")

    @property
    def newline(self) -> str:
        return next((end for end in ("\r\n", "\n", "\r") if end in self.text), "\n")

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + text.encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise InvalidRequest(
                f"An answer has {text[error.start]!r}, which the file's encoding ({self.encoding}) lacks. "
                "Save the file as UTF-8 and try again."
            ) from None
