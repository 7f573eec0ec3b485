"""A rule that says which of an issuer's tokens get a key, and the check that it is narrow enough."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from stockade_gateway.core.bodies import Body
from stockade_gateway.core.principal import Scope
from stockade_gateway.sign_in.issuers import key_set
from stockade_gateway.sign_in.policy import Scopes, Url, Word

Pattern = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^*]*\*?$")]
Patterns = Annotated[list[Pattern], Field(min_length=1, max_length=20)]

_GITHUB = re.compile(r"https://token\.actions\.(githubusercontent\.com|[^/]*\.ghe\.com)", re.IGNORECASE)
_WHOLE, _OF_AN_OWNER = r"[^*]+$", r"[^*/]+/"
_REPOSITORY_SUBJECT = r"(repo|project_path):[^*/:]+/"
# What a claim's pattern must begin with, to name one customer of an issuer that serves many.
_NARROW = {
    "sub": rf"{_REPOSITORY_SUBJECT}|system:serviceaccount:[^*:]+:|{_WHOLE}",
    **dict.fromkeys(("repository", "project_path"), _OF_AN_OWNER),
    **dict.fromkeys(("repository_id", "repository_owner", "repository_owner_id"), _WHOLE),
    **dict.fromkeys(("project_id", "namespace_id", "namespace_path"), _WHOLE),
    **dict.fromkeys(("oidc.circleci.com/project-id", "organization_id", "organization_slug"), _WHOLE),
}
_KeyField = str | bool | int | Annotated[list[str], Field(max_length=16)]
_Keys = Annotated[list[Annotated[dict[str, _KeyField], Field(max_length=32)]], Field(max_length=64)]


class Rule(Body):
    issuer: Url
    claims: dict[Word, Pattern | Patterns] = Field(
        min_length=1,
        max_length=16,
        description="Each must have its value, or one of its values. A `*` at the end stands for any rest.",
    )
    scopes: Scopes = [Scope.SANDBOXES]  # noqa: RUF012
    key_minutes: float = Field(60, ge=1, le=720)
    jwks: dict[str, _Keys] | None = Field(
        None, max_length=8, description="The issuer's public keys, for one that the gateway cannot reach."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        # Any repository there can have its `sub` made of other claims, such as its environment's name.
        narrow = _NARROW | {"sub": _REPOSITORY_SUBJECT} if _GITHUB.match(self.issuer) else _NARROW
        if not any(
            name in narrow and all(re.match(narrow[name], pattern) for pattern in patterns)
            for name, patterns in self._patterns().items()
        ):
            raise ValueError(
                "These claims would match other people's workloads at this issuer. Name yours, as with "
                "repository=OWNER/NAME, repository_owner_id=ID or sub=system:serviceaccount:NAMESPACE:NAME"
            )
        if self.jwks is not None:
            keys = key_set(self.jwks) if len(str(self.jwks)) <= 16 << 10 else None
            if keys is None:
                raise ValueError("jwks must be a JSON Web Key Set of public keys, of at most 16 KiB")
            self.jwks = {"keys": [dict(key) for key in keys.as_dict()["keys"]]}
        return self

    def unmet_by(self, claims: Mapping[str, object]) -> list[str]:
        return [
            name
            for name, patterns in self._patterns().items()
            if not any(_matches(pattern, as_text(claims.get(name))) for pattern in patterns)
        ]

    def _patterns(self) -> dict[str, list[str]]:
        return {name: [value] if isinstance(value, str) else value for name, value in self.claims.items()}


def as_text(value: object) -> str | None:
    if isinstance(value, int):  # A boolean too.
        return str(value).lower()
    return value if isinstance(value, str) and value.isprintable() else None


def _matches(pattern: str, value: str | None) -> bool:
    return value is not None and (value.startswith(pattern[:-1]) if pattern[-1] == "*" else value == pattern)
