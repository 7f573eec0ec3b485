"""The address and first keys of a local install, from the files that its gateway writes."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stockade_deploy.errors import DeployError
from stockade_services.home import Home

_FORMAT = 1


@dataclass(frozen=True)
class Endpoints:
    url: str
    grpc: str
    pid: int
    """The gateway that wrote them. It may have gone since."""


@dataclass(frozen=True)
class Access:
    url: str
    grpc: str
    org: str
    org_id: str
    api_key: str = field(repr=False)
    operator_key: str = field(repr=False)

    def environment(self) -> dict[str, str]:
        """Points Stockade's SDK here, and also PandaStack's and E2B's, which default to their vendors."""
        return {
            "STOCKADE_URL": self.url,
            "STOCKADE_API_KEY": self.api_key,
            "PANDASTACK_API": self.url,
            "PANDASTACK_API_KEY": self.api_key,
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
            "E2B_VOLUME_API_URL": self.url,
            "E2B_DOMAIN": f"localhost:{urlsplit(self.url).port}",
            "E2B_API_KEY": "e2b_" + self.api_key.removeprefix("stk_"),
        }


def read_endpoints(home: Home) -> Endpoints | None:
    """Where the gateway last listened, or None if it never has."""
    found = _read(home.path / "endpoints.json", "url", "grpc", "pid")
    return None if found is None else Endpoints(**found)


def read_access(home: Home) -> Access:
    endpoints = read_endpoints(home)
    if endpoints is None:
        raise DeployError(f"Stockade has not been started in {home.path}. Run: sudo stockade up")
    path = home.path / "credentials.json"
    credentials = _read(path, "org", "org_id", "api_key", "operator_key")
    if credentials is None:
        raise DeployError(
            f"{path} has been removed, and keys are shown only once. "
            f"Set STOCKADE_URL={endpoints.url}, and STOCKADE_API_KEY to a key that you kept."
        )
    return Access(url=endpoints.url, grpc=endpoints.grpc, **credentials)


def _read(path: Path, *names: str) -> dict[str, Any] | None:
    try:
        document = json.loads(path.read_bytes())
        if document["version"] != _FORMAT:
            raise DeployError(f"{path} is from another version of Stockade. Use the one that wrote it.")
        return {name: document[name] for name in names}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        raise DeployError(f'Only root can read {path}. Run: eval "$(sudo stockade env)"') from None
    except (ValueError, KeyError, TypeError):
        raise DeployError(f"{path} is damaged. Restore it from a backup.") from None
