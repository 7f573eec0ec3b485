"""The entry to everything that one key can do."""

import os
from typing import Self

from stockade.aio.apps import AsyncApps
from stockade.aio.audit import AsyncAudit
from stockade.aio.databases import AsyncDatabases
from stockade.aio.egress import AsyncEgress, AsyncSecrets
from stockade.aio.evidence import AsyncEvidence
from stockade.aio.fleet import AsyncHosts, AsyncOperators
from stockade.aio.identity import AsyncKeys, AsyncOrgs
from stockade.aio.sandboxes import AsyncSandboxes, AsyncSnapshots
from stockade.aio.storage import AsyncDeletions, AsyncEncryption, AsyncVolumes
from stockade.aio.templates import AsyncTemplates
from stockade.aio.transport import RETRIES, TIMEOUT, AsyncTransport
from stockade.connection import Connection


class AsyncClient:
    """`url` and `api_key` default to `STOCKADE_URL` and `STOCKADE_API_KEY`, then to this machine's install.

    With `operator`, the key defaults to `STOCKADE_OPERATOR_KEY`. `timeout` bounds each silence, not a whole
    call. `retries` applies only to calls that are safe to repeat.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        operator: bool = False,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        connection = Connection.find(url, api_key, operator=operator, ca_file=ca_file)
        self.transport = transport = AsyncTransport(connection, timeout=timeout, retries=retries)
        self.sandboxes = AsyncSandboxes(transport)
        self.snapshots = AsyncSnapshots(transport)
        self.audit = AsyncAudit(transport)
        self.evidence = AsyncEvidence(transport)
        self.databases = AsyncDatabases(transport)
        self.volumes = AsyncVolumes(transport)
        self.deletions = AsyncDeletions(transport)
        self.encryption = AsyncEncryption(transport)
        self.templates = AsyncTemplates(transport)
        self.egress = AsyncEgress(transport)
        self.secrets = AsyncSecrets(transport)
        self.hosts = AsyncHosts(transport)
        self.operators = AsyncOperators(transport)
        self.apps = AsyncApps(transport)
        self.keys = AsyncKeys(transport)
        self.orgs = AsyncOrgs(transport)

    async def close(self) -> None:
        await self.transport.disconnect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
