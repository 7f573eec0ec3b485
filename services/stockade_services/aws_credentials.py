"""Credentials that boto3 finds by itself, looked for again while a daemon runs.

boto3 renews a role's credentials, but looks only once for where they come from. A client that was made before
its role could be read would never have any, and one that read a file would never see the file change.
"""

from datetime import UTC, datetime, timedelta

from botocore.credentials import (
    CredentialProvider,
    Credentials,
    DeferredRefreshableCredentials,
    RefreshableCredentials,
)
from botocore.exceptions import NoCredentialsError
from botocore.session import Session

LOOK_AGAIN_AFTER = timedelta(minutes=1)
_BOTOCORE_RENEWS_BEFORE = timedelta(minutes=15)


class AmbientCredentials(CredentialProvider):
    METHOD = "stockade-ambient"

    def __init__(self, region: str) -> None:
        self._region = region
        self._found: Credentials | None = None

    def load(self) -> Credentials:
        return DeferredRefreshableCredentials(self._current, self.METHOD)

    def _current(self) -> dict[str, str | None]:
        if not isinstance(self._found, RefreshableCredentials):
            session = Session()
            session.set_config_variable("region", self._region)
            self._found = session.get_credentials()
        if self._found is None:
            raise NoCredentialsError
        frozen = self._found.get_frozen_credentials()
        return {
            "access_key": frozen.access_key,
            "secret_key": frozen.secret_key,
            "token": frozen.token,
            "expiry_time": (datetime.now(UTC) + _BOTOCORE_RENEWS_BEFORE + LOOK_AGAIN_AFTER).isoformat(),
        }
