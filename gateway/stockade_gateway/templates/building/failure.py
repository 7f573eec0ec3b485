"""The error of a build whose input is at fault."""

from stockade_services.errors import InvalidArgument


class BuildFailed(InvalidArgument):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"Line {line}: {message}" if line else message, code="build_failed")
        self.line = line
