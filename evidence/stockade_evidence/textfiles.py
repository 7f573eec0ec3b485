"""Reads evidence as people really save it: with a byte order mark, CRLF or UTF-16."""

import io
import json
from pathlib import Path
from typing import TextIO

from stockade_evidence.errors import VerificationError

MAX_SMALL_FILE_CHARACTERS = 64 << 20


def open_text(path: Path) -> TextIO:
    """Bytes that do not decode become U+FFFD, so the line that holds them fails its own check."""
    try:
        raw = path.open("rb")
        encoding = json.detect_encoding(raw.peek(4))  # Only Unicode: what is signed is never mended.
    except OSError as error:
        raise VerificationError(f"{path} cannot be read: {error.strerror}") from None
    return io.TextIOWrapper(raw, encoding, errors="replace")


def read_text(path: Path) -> str:
    """A small file's text, ending in exactly one newline."""
    with open_text(path) as file:
        text = file.read(MAX_SMALL_FILE_CHARACTERS + 1)
    if len(text) > MAX_SMALL_FILE_CHARACTERS:
        raise VerificationError(f"{path} is longer than {MAX_SMALL_FILE_CHARACTERS} characters")
    return text.strip() + "\n"
