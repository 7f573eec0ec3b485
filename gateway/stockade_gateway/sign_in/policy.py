"""Which provider people sign in with, what their groups give them, and what counts as a second factor."""

from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Scope

Word = Annotated[str, Field(min_length=1, max_length=256)]
Url = Annotated[str, Field(min_length=1, max_length=512)]
Scopes = Annotated[list[Scope], Field(min_length=1, max_length=16)]

# RFC 8176's methods, by what they show that someone knows, has or is.
_FACTORS = (
    {"pwd", "pin", "kba"},
    {"otp", "hwk", "swk", "sc", "sms", "tel"},
    {"face", "fpt", "iris", "retina", "vbm"},
)


class _Common(Body):
    issuer: Url = Field(description="Exactly as the provider's tokens have it.")
    client_id: Word
    second_factor: bool = Field(False, description="Whether signing in takes one.")
    acr_values: list[Word] = Field(
        [], max_length=16, description="The `acr` values that mean a second factor."
    )
    groups_claim: Word = "groups"
    request_scopes: list[Word] = Field([], max_length=16, description="More scopes to ask the provider for.")
    prompt: str = Field(
        "consent", pattern=r"^[a-z_ ]{0,64}$", description="Sent when offline access is asked."
    )
    session_minutes: float = Field(240, ge=1, le=480)


class Policy(_Common):
    groups: dict[Word, Scopes] = Field(min_length=1, max_length=100, description="What each group gives.")

    def scopes_for(self, groups: Collection[str]) -> frozenset[Scope]:
        """Empty for someone who is not let in."""
        return frozenset(scope for group in groups for scope in self.groups.get(group, ()))

    def had_second_factor(self, amr: Collection[str], acr: str | None) -> bool:
        kinds = sum(not methods.isdisjoint(amr) for methods in _FACTORS)
        return "mfa" in amr or kinds >= 2 or acr in self.acr_values


class NewProvider(Policy):
    """It replaces the policy. But the secret and `second_factor` stay as they are if they are left out."""

    client_secret: SecretStr | None = Field(None, min_length=1, max_length=2048)


class OperatorsProvider(_Common):
    client_secret: SecretStr = Field(min_length=1)
    groups: list[Word] = Field(min_length=1, max_length=100)
    """Their members are operators."""
    second_factor: bool = True
    session_minutes: float = Field(60, ge=1, le=480)

    @property
    def policy(self) -> Policy:
        common = self.model_dump(include=set(_Common.model_fields))
        return Policy(**common, groups={group: [Scope.ADMIN] for group in self.groups})


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    operators: OperatorsProvider | None = None
    check_seconds: float = Field(300, gt=0, le=600)
    """How often a provider is asked whether it still vouches for each person who has a session or a key."""
