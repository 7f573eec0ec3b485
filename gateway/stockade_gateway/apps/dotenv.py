"""Reads a .env file. Nothing in it is expanded, so a `$` in a password stays a `$`."""

import io
import re

from dotenv.parser import parse_stream

from stockade_gateway.core.bodies import check_lines
from stockade_services.errors import InvalidArgument


def read_dotenv(text: str) -> dict[str, str]:
    """A line that is not understood fails the whole file. It may be secret, so only its number is given."""
    check_lines(text, "A .env file")
    variables = {}
    for binding in parse_stream(io.StringIO(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))):
        if binding.error or (binding.key and binding.value is None):
            blank_lines = re.match(r"\s*", binding.original.string)
            line = binding.original.line + (blank_lines[0].count("\n") if blank_lines else 0)
            raise InvalidArgument(f"Line {line} of the .env file is not NAME=VALUE, or has an open quote.")
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value
    return variables
