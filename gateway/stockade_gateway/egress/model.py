"""Policies and ceilings, as they are asked for and as they are kept."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, Discriminator, Field, Tag, TypeAdapter

from stockade_evidence.breadth import too_open
from stockade_gateway.core.bodies import Body
from stockade_services.egress_rules import MAX_ENTRIES, MAX_ENTRY_LENGTH, Entry, Mode, Rules

INLINE = "inline"
PACKAGES = "packages"
MAX_SECRETS = 32
MAX_REASON_LENGTH = 200

Reason = Annotated[str, Field(max_length=MAX_REASON_LENGTH)]
Destination = Annotated[str, Field(max_length=MAX_ENTRY_LENGTH, examples=["*.example.com"])]


# Choosing by the input's shape keeps an error to the one form that was meant.
_BY_SHAPE = Discriminator(lambda given: "text" if isinstance(given, str) else "object")


class Limits(Body):
    """For each sandbox. The lowest of the policy's, the ceiling's and the host's holds."""

    bytes_per_second: int | None = Field(None, ge=1024, le=1 << 40, description="In each direction.")
    connections: int | None = Field(None, ge=1, le=65535, description="Open at once.")

    def under(self, other: "Limits") -> "Limits":
        pairs = ((name, (value, getattr(other, name))) for name, value in self)
        return Limits(**{name: min(filter(None, values), default=None) for name, values in pairs})


class NewEntry(Body):
    destination: Destination
    reason: Reason = ""


_EntryChoice = Annotated[Annotated[Destination, Tag("text")] | Annotated[NewEntry, Tag("object")], _BY_SHAPE]
NewEntries = Annotated[list[_EntryChoice], Field(max_length=MAX_ENTRIES)]


class PolicyRequest(Body):
    """Give `allow`, or the `text` of a policy file."""

    mode: Mode | None = Field(None, description="By default allow-list, or what the text says.")
    allow: NewEntries = Field(default_factory=list)
    text: str | None = Field(None, max_length=1 << 20)
    secrets: list[Annotated[str, Field(max_length=63)]] = Field(
        default_factory=list, max_length=MAX_SECRETS, description="To inject. Their hosts are allowed."
    )
    limits: Limits = Field(default_factory=Limits)
    reason: Reason = Field("", description="For each entry that has none of its own.")


EgressChoice = Annotated[
    Annotated[str, Field(max_length=80), Tag("text")] | Annotated[PolicyRequest, Tag("object")], _BY_SHAPE
]
"""A policy's name, `name@version`, or a policy for one sandbox alone."""
EGRESS_CHOICE: TypeAdapter[EgressChoice] = TypeAdapter(EgressChoice)


class Approval(BaseModel):
    destination: str
    reason: str
    approved_by: str
    approved_at: datetime


class Policy(BaseModel):
    name: str
    version: int
    mode: Mode
    allow: list[Approval] = []
    secrets: list[str] = []
    limits: Limits = Limits()
    created_by: str | None = None
    created_at: datetime | None = None

    def same_as(self, other: Self) -> bool:
        mine, theirs = (p.model_dump(include={"mode", "allow", "secrets", "limits"}) for p in (self, other))
        return mine == theirs


BUILT_IN = {
    mode.value: Policy(name=mode.value, version=1, mode=mode) for mode in Mode if mode is not Mode.ALLOW_LIST
}
DENY_ALL = BUILT_IN[Mode.DENY_ALL]


class CeilingRequest(Body):
    """Replaces the whole ceiling."""

    mode: Mode = Mode.ALLOW_LIST
    allow: NewEntries | None = Field(None, description="If given, every entry must lie within one of these.")
    private_ranges: NewEntries = Field(default_factory=list, description="Private CIDRs to open to the org.")
    limits: Limits = Field(default_factory=Limits)
    reason: Reason = Field(min_length=1)


class Ceiling(BaseModel):
    mode: Mode = Mode.ALLOW_LIST
    allow: list[Approval] | None = None
    private_ranges: list[Approval] = []
    limits: Limits = Limits()

    def outside(self, destinations: list[str]) -> list[str]:
        """A ceiling of allow-list with no list of its own covers any list that is not open in effect."""
        if self.allow is None:
            return [] if self.mode.exceeds(Mode.ALLOW_LIST) else list(too_open(tuple(destinations)))
        bounds = [Entry.parse(bound.destination) for bound in self.allow]
        entries = ((text, Entry.parse(text)) for text in destinations)
        return [text for text, entry in entries if not any(bound.covers(entry) for bound in bounds)]


class OrgEgress(BaseModel):
    default_policy: str = DENY_ALL.name
    ceiling: Ceiling = Ceiling()


class Effective(BaseModel):
    """What a sandbox may reach: its policy, with its secrets' hosts, under its org's ceiling."""

    policy: str
    version: int
    mode: Mode
    allow: list[str] = []
    secrets: list[str] = []
    private_ranges: list[str] = []
    limits: Limits = Limits()

    @property
    def label(self) -> str:
        return self.mode.value if self.mode is Mode.DENY_ALL else f"{self.mode}:{self.policy}@{self.version}"

    @property
    def rules(self) -> Rules:
        return Rules(self.mode, tuple(map(Entry.parse, self.allow)))
