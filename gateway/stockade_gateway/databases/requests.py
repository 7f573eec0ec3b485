"""What callers send about databases, and what they are told."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import AwareDatetime, BaseModel, Field, StrictBool, model_validator

from stockade_gateway.core.bodies import Body, View

Label = Annotated[str, Field(min_length=1, max_length=200)]
Name = Annotated[str, Field(min_length=1, max_length=64)]
AtLeast = Annotated[int, Field(ge=1, strict=True, description="Refused if the size has less.")]


class NewDatabase(Body):
    label: Label | None = None
    size: Name | None = Field(None, description="It fixes CPU and memory. By default, the install's first.")
    storage_mb: int = Field(8192, ge=256, strict=True, description="The size of its volume.")
    always_on: StrictBool = Field(False, description="Otherwise it hibernates while nobody is connected.")
    cpu: AtLeast | None = None
    memory_mb: AtLeast | None = None


class DatabaseChange(Body):
    always_on: StrictBool | None = None


class Clone(Body):
    label: Label | None = None
    size: Name | None = None
    target_time: AwareDatetime | None = Field(None, description="It gets the commits up to this time.")


class NewGrant(Body):
    sandbox_id: Name | None = None
    app_id: Name | None = Field(None, description="The app's id or name.")
    port: int = Field(5432, ge=1024, le=65535, strict=True, description="On the guest's own loopback.")

    @model_validator(mode="after")
    def _one_grantee(self) -> Self:
        if (self.sandbox_id is None) == (self.app_id is None):
            raise ValueError("Give either sandbox_id or app_id")
        return self


class Database(BaseModel):
    id: str
    label: str | None
    status: str = Field(description="provisioning, running, hibernated, waking, recovering, lost or failed.")
    error: str | None = Field(description="Its last setback.")
    error_code: str | None
    size: str
    template: str
    storage_mb: int
    always_on: bool
    created_at: datetime
    sandbox_id: str | None
    cloned_from: str | None
    host: str
    port: int
    database: str
    username: str
    password: str | None = Field(description="Null in lists, and without a grant.")
    connection_url: str | None = Field(description="Null in lists, and without a grant.")
    failover_available: bool
    restorable_from: datetime | None = Field(description="The earliest `target_time` of a clone.")
    last_archived_at: datetime | None
    restore_tested_at: datetime | None
    restore_test_passed: bool | None


class Connection(BaseModel):
    connection_url: str
    ca_certificate: str | None = Field(
        description="For `sslrootcert`, if the gateway made its own certificate."
    )


class Grant(View):
    grantee_id: str
    port: int
    created_at: datetime
    connection_url: str | None = Field(None, description="For use inside the guest. Null in lists.")
