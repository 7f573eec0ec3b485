"""Where one install keeps its state, and the names that keep installs apart."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stockade.home import home_path

RUN_ROOT = Path("/run/stockade")


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def resolve(cls, path: str | os.PathLike[str] | None = None) -> Self:
        return cls(home_path(path))

    @property
    def instance(self) -> str:
        """Eight hex digits that go into every machine-wide name that this install makes."""
        return hashlib.sha256(os.fsencode(self.path)).hexdigest()[:8]

    @property
    def config_file(self) -> Path:
        return self.path / "stockade.toml"

    @property
    def run(self) -> Path:
        """Sockets and mount points. They are outside the home because a socket's path has 107 bytes."""
        return RUN_ROOT / self.instance

    def state(self, service: str) -> Path:
        """The service's private directory, made on first use."""
        self.path.mkdir(parents=True, exist_ok=True, mode=0o711)
        directory = self.path / service
        directory.mkdir(exist_ok=True, mode=0o700)
        return directory

    def socket(self, service: str) -> Path:
        return self.run / "sockets" / f"{service}.sock"

    def address(self, service: str) -> str:
        """The gRPC address of a service on this host."""
        return f"unix:{self.socket(service)}"
