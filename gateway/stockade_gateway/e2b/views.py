"""Sandboxes as E2B describes them."""

from datetime import UTC, datetime

from fastapi import Request

from stockade_gateway.core.principal import Principal
from stockade_gateway.e2b.options import Kept
from stockade_gateway.e2b.ports import domain_of
from stockade_gateway.e2b.tokens import Purpose, Tokens
from stockade_gateway.e2b.visits import ASLEEP
from stockade_gateway.gateway import Gateway
from stockade_gateway.sandboxes.tables import SandboxRow

ENVD_VERSION = "0.6.4"
"""The SDKs choose what to ask for by the version of E2B's agent. This is the one whose calls are served."""
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)


def _identity(row: SandboxRow) -> dict[str, object]:
    return {
        "sandboxID": row.id,
        "templateID": row.template,
        "alias": row.template,
        "clientID": "stockade",
        "envdVersion": ENVD_VERSION,
        "cpuCount": row.cpu,
        "memoryMB": row.memory_mb,
    }


async def with_tokens(
    gateway: Gateway, principal: Principal, row: SandboxRow, request: Request
) -> dict[str, object]:
    token = await gateway.use(Tokens).grant(principal, row.id)
    # The SDKs build a port's host name from the id and this domain. A secret in it makes that a private link.
    label = f"{token(Purpose.HOST_NAME)}." if Kept.of(row).public else ""
    return {
        **_identity(row),
        "envdAccessToken": token(Purpose.ACCESS),
        "trafficAccessToken": token(Purpose.TRAFFIC),
        "domain": label + domain_of(gateway, request),
    }


def detail(row: SandboxRow) -> dict[str, object]:
    kept = Kept.of(row)
    return {
        **_identity(row),
        "state": "paused" if row.status in ASLEEP else "running",
        "startedAt": row.created_at.isoformat(),
        "endAt": (row.expires_at or _NEVER).isoformat(),
        "diskSizeMB": row.disk_mb,
        "metadata": row.labels,
        "pausedRetentionSeconds": None,
        "expiresAt": None,
        "allowInternetAccess": kept.allow_internet_access,
        "network": {"allowOut": kept.allow_out, "denyOut": kept.deny_out, "allowPublicTraffic": kept.public},
        "lifecycle": {
            "autoResume": kept.auto_resume,
            "onTimeout": "pause" if row.on_expiry == "hibernate" else "kill",
        },
        "volumeMounts": [
            {"name": mount["name"], "path": mount["mount_path"] or ""}
            for mount in row.settings.get("volumes", [])
        ],
    }
