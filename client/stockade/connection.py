"""Finding the gateway and the key: arguments, then the environment, then the install on this machine."""

import json
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from stockade.errors import ConfigurationError
from stockade.home import home_path


@dataclass(frozen=True)
class Connection:
    url: str
    key: str = field(repr=False)
    ca_file: str | None = None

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
        local_url = _local(home / "endpoints.json", "url")
        url = url or os.environ.get("STOCKADE_URL") or local_url
        if not url:
            raise ConfigurationError(
                f"No install can be read in {home} and STOCKADE_URL is not set. Run `sudo stockade up`; "
                'other users then run `eval "$(sudo stockade env)"`.'
            )
        url = _checked(url)
        key = key or os.environ.get(variable)
        if not key and url == local_url:  # The local install's key is never sent anywhere else.
            key = _local(home / "credentials.json", "operator_key" if operator else "api_key")
        if not key:
            raise ConfigurationError(f"There is no key for {url}. Set {variable}.")
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigurationError(f"The key has characters that no key has. Check {variable}.")
        ca_file = ca_file or os.environ.get("STOCKADE_CA_FILE")
        return cls(url, key, os.fspath(ca_file) if ca_file else None)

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
