"""Identifiers."""

import base64
import secrets

from ulid import ULID


def new_id(prefix: str) -> str:
    """The prefix and 100 random bits in lowercase letters and digits: `new_id("org_")`, `new_id("sbx")`."""
    return prefix + base64.b32encode(secrets.token_bytes(15)).decode().lower()[:20]


def new_event_id() -> str:
    return str(ULID())
