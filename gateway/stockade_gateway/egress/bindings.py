"""What a sandbox's settings hold: its binding, which only a caller changes, and what was last applied."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from stockade_gateway.egress.catalog import Resolved
from stockade_gateway.egress.model import DENY_ALL, Effective, Policy

BINDING, APPLIED = "egress", "egress_applied"
GRANTEE = "egress_grantee"
"""Who gave it its binding. It has only the secrets that they are granted."""


class Applied(BaseModel):
    effective: Effective = Effective(policy=DENY_ALL.name, version=DENY_ALL.version, mode=DENY_ALL.mode)
    fingerprint: str = ""
    in_force: bool = True
    """False from when a change is recorded until the host has confirmed it."""
    leaving: list[str] = []
    """Secrets that its host may use until then."""

    @classmethod
    def of(cls, resolved: Resolved, *, in_force: bool = True, leaving: Iterable[str] = ()) -> Any:
        """As it is stored."""
        return stored(
            cls(
                effective=resolved.effective,
                fingerprint=resolved.fingerprint,
                in_force=in_force,
                leaving=sorted(leaving),
            )
        )


def stored(value: str | BaseModel) -> Any:
    return value if isinstance(value, str) else value.model_dump(mode="json")


def binding_of(settings: Mapping[str, Any]) -> str | Policy:
    binding = settings.get(BINDING, DENY_ALL.name)
    return binding if isinstance(binding, str) else Policy.model_validate(binding)


def applied_of(settings: Mapping[str, Any]) -> Applied:
    return Applied.model_validate(settings.get(APPLIED, {}))
