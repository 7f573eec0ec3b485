"""Where each thing is in the archive."""

from dataclasses import dataclass

HEADERS = "headers"
"""In place of a class: the part of a segment that has every entry, without its body."""


@dataclass(frozen=True)
class Layout:
    name: str
    """The name of the install's keys."""

    def key_file(self, file_name: str) -> str:
        return f"{self.name}/{file_name}"

    def newest(self, log: str = "") -> str:
        return f"{self.name}/newest/{log}"

    @staticmethod
    def checkpoints(origin: str) -> str:
        return f"{origin}/checkpoints/"

    def checkpoint(self, origin: str, size: int) -> str:
        return f"{self.checkpoints(origin)}{size:012}"

    @staticmethod
    def origin_of(checkpoint_key: str) -> str:
        return checkpoint_key.rpartition("/checkpoints/")[0]

    def segment_folder(self, log: str, start: int) -> str:
        return f"{self.name}/{log}/segments/{start:012}/"

    def segment(self, log: str, start: int, kind: str) -> str:
        return f"{self.segment_folder(log, start)}{kind}.jsonl.gz"

    def open(self, log: str = "") -> str:
        """What no closed segment or newest checkpoint covers yet. It is never locked."""
        return f"{self.name}/open/{log}/" if log else f"{self.name}/open/"

    def open_entries(self, log: str, start: int) -> str:
        return f"{self.open(log)}{start:012}.jsonl.gz"

    def open_checkpoint(self, log: str, size: int) -> str:
        return f"{self.open(log)}{size:012}.checkpoint"

    @staticmethod
    def is_checkpoint(key: str) -> bool:
        return key.endswith(".checkpoint")

    @staticmethod
    def number(key: str) -> int:
        """The start or size in an object's name."""
        digits = key.rpartition("/")[2].partition(".")[0]
        return int(digits) if digits.isdecimal() else -1
