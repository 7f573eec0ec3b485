"""Finding the gateway and the key: arguments, the environment, a login, then this machine's install."""

import json
import os
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from stockade import logins
from stockade.errors import ConfigurationError
from stockade.home import home_path

if TYPE_CHECKING:
    from stockade.workload import WorkloadKey


@dataclass(frozen=True)
class Connection:
    url: str
    key: str = field(repr=False)
    ca_file: str | None = None
    workload: "WorkloadKey | None" = None
    """Gets and renews the key, in place of `key`."""

    @classmethod
    def without_key(cls, url: str | None = None, ca_file: str | os.PathLike[str] | None = None) -> Self:
        """For signing in."""
        return cls._at(url or _set_url() or logins.last_url(), ca_file)

    @classmethod
    def _at(cls, url: str | None, ca_file: str | os.PathLike[str] | None) -> Self:
        if not url:
            raise ConfigurationError(
                f"No install can be read in {home_path()} and STOCKADE_URL is not set. "
                'Run `sudo stockade up`; other users then run `eval "$(sudo stockade env)"`.'
            )
        ca_file = ca_file or os.environ.get("STOCKADE_CA_FILE")
        return cls(_checked(url), "", os.fspath(ca_file) if ca_file else None)

    @classmethod
    def find(
        cls,
        url: str | None = None,
        key: str | None = None,
        *,
        operator: bool = False,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> Self:
        home = home_path()
        variable = "STOCKADE_OPERATOR_KEY" if operator else "STOCKADE_API_KEY"
        key = key or os.environ.get(variable)
        found = cls._at(url or _set_url(), ca_file) if key else cls.without_key(url, ca_file)
        if not key and not operator and (rule := os.environ.get("STOCKADE_WORKLOAD", "").strip()):
            from stockade.workload import WorkloadKey

            return replace(found, workload=WorkloadKey(found, rule))
        key = key or logins.key_for(found.url, operator=operator)
        # The local install's key is never sent anywhere else.
        if not key and found.url == _local(home / "endpoints.json", "url"):
            key = _local(home / "credentials.json", "operator_key" if operator else "api_key")
        if not key:
            raise ConfigurationError(
                f"There is no key for {found.url}. Set {variable}, or run `stockade login`."
            )
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigurationError(f"The key has characters that no key has. Check {variable}.")
        return replace(found, key=key)

    def current_key(self) -> str:
        return self.workload.get() if self.workload else self.key

    @property
    def is_local(self) -> bool:
        return urlsplit(self.url).hostname in ("127.0.0.1", "::1", "localhost")

    def tls(self) -> ssl.SSLContext:
        if self.url.startswith("http:"):
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused; loading the roots would cost 20 ms.
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ConfigurationError(f"{self.ca_file} is not a readable PEM file: {error}") from None


def _set_url() -> str | None:
    return os.environ.get("STOCKADE_URL") or _local(home_path() / "endpoints.json", "url")


def _checked(url: str) -> str:
    url = url.strip().rstrip("/").removesuffix("/v1")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigurationError(f"{url!r} is not a URL like https://stockade.example.com. Check STOCKADE_URL.")


def _local(path: Path, name: str) -> str | None:
    try:
        return str(json.loads(path.read_bytes())[name])
    except (OSError, ValueError, KeyError):
        return None
