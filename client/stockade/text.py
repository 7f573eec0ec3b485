"""Bytes as text. chardet names the encoding, and ftfy reads the files that mix two."""

import json

WINDOWS = "cp1252"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", WINDOWS)


def encoding_of(data: bytes) -> str:
    """The codec that a file was saved with, for writing it back the same way."""
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def decode_text(data: bytes, errors: str = "strict") -> str:
    """A file that a person saved, as UTF-8, UTF-16 or Windows-1252. A failure is a `ValueError`."""
    if (encoding := encoding_of(data)) != WINDOWS:
        return data.decode(encoding, errors)
    # Every detector also gives this name to UTF-8 with one stray byte in it.
    import ftfy

    return ftfy.fix_encoding(data.decode("sloppy-windows-1252"))


def exact_text(data: bytes) -> str:
    """For what may hold a secret: Unicode, or a `ValueError`. No code page is tried and nothing is mended."""
    return data.decode(json.detect_encoding(data))
