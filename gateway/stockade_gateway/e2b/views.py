"""Sandboxes as E2B describes them."""

from collections.abc import Callable
from datetime import UTC, datetime

from stockade_gateway.e2b.options import Kept
from stockade_gateway.e2b.sessions import ASLEEP
from stockade_gateway.e2b.tokens import Purpose
from stockade_gateway.sandboxes.model import SandboxInfo

ENVD_VERSION = "0.6.4"
"""The SDKs choose what to ask for by the version of E2B's agent. This is the one whose calls are served."""
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)


def _identity(row: SandboxInfo) -> dict[str, object]:
    return {
        "sandboxID": row.id,
        "templateID": row.template,
        "alias": row.template,
        "clientID": "stockade",
        "envdVersion": ENVD_VERSION,
        "cpuCount": row.cpu,
        "memoryMB": row.memory_mb,
    }


def with_tokens(row: SandboxInfo, token: Callable[[Purpose], str], domain: str) -> dict[str, object]:
    # The SDKs build a port's host name from the id and this domain. A secret in it makes that a private link.
    label = f"{token(Purpose.HOST_NAME)}." if Kept.of(row).public else ""
    return {
        **_identity(row),
        "envdAccessToken": token(Purpose.ACCESS),
        "trafficAccessToken": token(Purpose.TRAFFIC),
        "domain": label + domain,
    }


def detail(row: SandboxInfo) -> dict[str, object]:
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
