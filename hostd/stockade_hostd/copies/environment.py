"""A guest's environment, which lives in its memory and is kept sealed for a boot from disk."""

import json
import zlib
from collections.abc import Mapping

from stockade_services.errors import Corrupt
from stockade_services.keys.sealing import seal, unseal
from stockade_services.logs import get_logger

_CONTEXT = "environment 1"
log = get_logger()


def extended(key: bytes, sealed: bytes, more: Mapping[str, str]) -> bytes:
    if not (key and more):
        return sealed
    env = {**opened(key, sealed), **more}
    return seal(key, zlib.compress(json.dumps(env, ensure_ascii=False).encode(), 1), _CONTEXT)


def opened(key: bytes, sealed: bytes) -> dict[str, str]:
    """Empty without the right key, which must not keep a sandbox from its files."""
    try:
        return dict(json.loads(zlib.decompress(unseal(key, sealed, _CONTEXT)))) if key and sealed else {}
    except Corrupt:
        log.warning("an environment was sealed under another key")
        return {}
