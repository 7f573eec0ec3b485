"""The settings of snapshotd."""

from pathlib import Path

from pydantic import Field

from stockade_services.aws import AwsAccess
from stockade_services.config import ServiceSettings


class Settings(ServiceSettings):
    service = "snapshotd"

    objects: str = ""
    """An absolute path or `s3://bucket/prefix`. By default, `objects` in snapshotd's own directory."""
    s3: AwsAccess = AwsAccess()
    cache_mib: int = Field(default=10_240, ge=0)
    """The budget of the cache of ciphertext."""
    outage_patience_seconds: float = Field(default=900, ge=0)
    """How long a guest may wait for a page while the object store is down, before the read fails."""
    runs_page_server: bool = True
    """Off where something else starts and stops the page server, as when it has a pod of its own."""

    @property
    def state(self) -> Path:
        return self.home.state(self.service)

    @property
    def store_location(self) -> str:
        return self.objects or str(self.state / "objects")

    @property
    def cache_directory(self) -> Path:
        return self.state / "cache"

    @property
    def mount_point(self) -> Path:
        return self.home.run / "pages"

    @property
    def pager_socket(self) -> Path:
        return self.home.socket("pageserver")
