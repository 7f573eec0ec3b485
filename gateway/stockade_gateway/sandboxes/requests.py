"""What callers can ask for, with its limits. Every face builds these."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from stockade_gateway.core.bodies import Body
from stockade_gateway.identity.orgs import LONGEST_TTL_SECONDS
from stockade_gateway.sandboxes.model import ALIVE, ENDED, Status
from stockade_services.errors import InvalidArgument

DEFAULT_TTL_SECONDS = 300
MAX_FORKS = 64
MAX_LABELS = 128
MAX_VARIABLES = 1024
MAX_METADATA_BYTES = 16 << 10
MAX_ENV_BYTES = 512 << 10


def _size(pairs: Mapping[str, str]) -> int:
    return sum(len(name.encode()) + len(value.encode()) for name, value in pairs.items())


def _check_metadata(metadata: dict[str, str]) -> dict[str, str]:
    if _size(metadata) > MAX_METADATA_BYTES:
        raise ValueError(f"Names and values can be {MAX_METADATA_BYTES >> 10} KiB in all")
    return metadata


def _check_env(env: dict[str, str]) -> dict[str, str]:
    if any(not name or "=" in name for name in env):
        raise ValueError("A variable's name cannot be empty or hold '='")
    if _size(env) > MAX_ENV_BYTES:
        raise ValueError(f"Names and values can be {MAX_ENV_BYTES >> 10} KiB in all")
    return env


Ending = Literal["destroy", "hibernate"]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Ttl = Annotated[int, Field(ge=1, le=LONGEST_TTL_SECONDS, strict=True)]
Idle = Annotated[int, Field(ge=0, le=LONGEST_TTL_SECONDS, strict=True)]
Metadata = Annotated[dict[str, str], Field(max_length=MAX_LABELS), AfterValidator(_check_metadata)]
Env = Annotated[dict[str, str], Field(max_length=MAX_VARIABLES), AfterValidator(_check_env)]


class LifecycleChange(Body):
    """What is left out stays as it is."""

    ttl_seconds: Ttl | None = Field(None, description="The hard deadline, from now. At first, 300.")
    idle_seconds: Idle | None = Field(None, description="How long it may go unused. 0 is for ever.")
    persistent: StrictBool | None = Field(None, description="No hard deadline. Needs the org's permission.")
    on_expiry: Ending | None = None
    on_idle: Ending | None = None

    @model_validator(mode="after")
    def _one_deadline(self) -> Self:
        if self.persistent and self.ttl_seconds:
            raise ValueError("A persistent sandbox has no deadline, so give ttl_seconds or persistent")
        return self


class SandboxRequest(LifecycleChange):
    """A sandbox to create."""

    template: Name = Field("base", description="Passed over with `from_snapshot`, whose own template holds.")
    from_snapshot: Name | None = None
    metadata: Metadata | None = Field(None, description="Labels. They are copied into the audit log.")
    env: Env | None = Field(None, description="For every command. No call returns it.")
    keep_memory: StrictBool | None = Field(
        None, description="False drops its memory when a deadline hibernates it."
    )

    @classmethod
    def option_names(cls) -> set[str]:
        """The fields that a subclass adds, for the hooks."""
        return cls.model_fields.keys() - SandboxRequest.model_fields.keys()

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.option_names() and value is not None}


class ForkRequest(Body):
    count: int = Field(1, ge=1, le=MAX_FORKS, strict=True)
    metadata: Metadata | None = Field(None, description="Added to the parent's.")
    ttl_seconds: Ttl | None = Field(None, description="By default the parent's, counted afresh.")


@dataclass(frozen=True)
class Filter:
    statuses: Sequence[str] = ALIVE
    template: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    from_snapshot: str | None = None
    parent_id: str | None = None
    purpose: str | None = "sandbox"
    after: str | None = None
    """The id of the last sandbox of the page before."""
    limit: int | None = None
    created_since: datetime | None = None
    newest_first: bool = False
    end_reason: str | None = None
    text: str = ""
    """Part of its id, or of a label's name or value, in any case."""


STATUSES = {"alive": ALIVE, "ended": ENDED, "all": tuple(Status)} | {one.value: (one,) for one in Status}


def statuses_named(names: Iterable[str]) -> list[Status]:
    """With none, those that are alive. One text may hold several, between commas or spaces."""
    words = [word for text in names for word in text.replace(",", " ").split()] or ["alive"]
    if not STATUSES.keys() >= set(words):
        raise InvalidArgument(f"A status is one of {', '.join(STATUSES)}.")
    return sorted({status for word in words for status in STATUSES[word]})
