"""What the gateway says about databases."""

from datetime import datetime

from pydantic import Field

from stockade.models import Model


class Database(Model):
    id: str
    label: str | None = None
    status: str
    error: str | None = None
    error_code: str | None = None
    size: str
    storage_mb: int
    always_on: bool
    created_at: datetime
    sandbox_id: str | None = None
    cloned_from: str | None = None
    host: str
    port: int
    database: str
    username: str
    password: str | None = Field(None, repr=False)
    connection_url: str | None = Field(None, repr=False)
    restorable_from: datetime | None = None
    last_archived_at: datetime | None = None
    restore_tested_at: datetime | None = None
    restore_test_passed: bool | None = None


class DatabaseConnection(Model):
    connection_url: str = Field(repr=False)
    ca_certificate: str | None = None


class Grant(Model):
    grantee_id: str
    port: int
    created_at: datetime
    connection_url: str | None = Field(None, repr=False)
