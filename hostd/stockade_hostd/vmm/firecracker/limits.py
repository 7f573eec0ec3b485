"""How fast one guest may use each disk and its network."""

from pydantic import BaseModel, ConfigDict, Field


class RateLimits(BaseModel):
    """Each is a sustained rate, with a burst of one second's worth."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    disk_mib_per_second: int = Field(default=500, gt=0, le=1 << 20)
    disk_operations_per_second: int = Field(default=20_000, gt=0, le=1 << 30)
    network_mib_per_second: int = Field(default=120, gt=0, le=1 << 20)
    network_packets_per_second: int = Field(default=100_000, gt=0, le=1 << 30)
