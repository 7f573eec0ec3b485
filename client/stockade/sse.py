"""Reading the gateway's server-sent events."""

import json
from typing import Any

from stockade import errors

Frame = tuple[str, Any]


def frame(name: str, text: str) -> Frame:
    """An event as `(name, JSON data)`. An `error` event is raised."""
    try:
        data = json.loads(text)
    except ValueError:
        data = text
    if name == "error" and isinstance(data, dict) and "error" in data:
        raise errors.from_body(data)
    return name, data
