"""Text as editors and shells save it."""

import codecs


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8 or UTF-16, with or without a mark, or else Windows-1252. A failure is a `ValueError`."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors)
    if b"\0" in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be", errors)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors)
