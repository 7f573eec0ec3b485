"""`[gateway.apps]`."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_apps_per_org: PositiveInt = 100
    concurrent_deploys: PositiveInt = 4
    build_timeout_seconds: PositiveInt = 1800
    drain_seconds: PositiveFloat = 30
    keep_builds: PositiveInt = 3
    supervise_seconds: PositiveFloat = 10
    unresponsive_seconds: PositiveFloat = 60
