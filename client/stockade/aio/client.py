"""The entry to everything that one key can do."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Self

from stockade.aio.transport import RETRIES, TIMEOUT, AsyncTransport
from stockade.connection import Connection

# Each part is imported when it is first used, so that a short program does not wait for the rest.
if TYPE_CHECKING:
    from stockade.aio.apps import AsyncApps
    from stockade.aio.audit import AsyncAudit
    from stockade.aio.databases import AsyncDatabases
    from stockade.aio.egress import AsyncEgress, AsyncSecrets
    from stockade.aio.evidence import AsyncEvidence
    from stockade.aio.fleet import AsyncHosts, AsyncOperators
    from stockade.aio.grants import AsyncGrants
    from stockade.aio.identity import AsyncKeys, AsyncOrgs
    from stockade.aio.sandboxes import AsyncSandboxes, AsyncSnapshots
    from stockade.aio.sign_in import AsyncIdentityProvider, AsyncPeople, AsyncWorkloads
    from stockade.aio.storage import AsyncDeletions, AsyncEncryption, AsyncVolumes
    from stockade.aio.templates import AsyncTemplates


class AsyncClient:
    """`url` and `api_key` default to `STOCKADE_URL` and `STOCKADE_API_KEY`, then to this machine's install.

    Without a key, it uses the rule in `STOCKADE_WORKLOAD` or the session of `stockade login`, if any.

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
        self.transport = AsyncTransport(connection, timeout=timeout, retries=retries)

    async def close(self) -> None:
        await self.transport.disconnect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def sandboxes(self) -> AsyncSandboxes:
        from stockade.aio.sandboxes import AsyncSandboxes

        return AsyncSandboxes(self.transport)

    @cached_property
    def snapshots(self) -> AsyncSnapshots:
        from stockade.aio.sandboxes import AsyncSnapshots

        return AsyncSnapshots(self.transport)

    @cached_property
    def audit(self) -> AsyncAudit:
        from stockade.aio.audit import AsyncAudit

        return AsyncAudit(self.transport)

    @cached_property
    def evidence(self) -> AsyncEvidence:
        from stockade.aio.evidence import AsyncEvidence

        return AsyncEvidence(self.transport)

    @cached_property
    def databases(self) -> AsyncDatabases:
        from stockade.aio.databases import AsyncDatabases

        return AsyncDatabases(self.transport)

    @cached_property
    def volumes(self) -> AsyncVolumes:
        from stockade.aio.storage import AsyncVolumes

        return AsyncVolumes(self.transport)

    @cached_property
    def deletions(self) -> AsyncDeletions:
        from stockade.aio.storage import AsyncDeletions

        return AsyncDeletions(self.transport)

    @cached_property
    def encryption(self) -> AsyncEncryption:
        from stockade.aio.storage import AsyncEncryption

        return AsyncEncryption(self.transport)

    @cached_property
    def templates(self) -> AsyncTemplates:
        from stockade.aio.templates import AsyncTemplates

        return AsyncTemplates(self.transport)

    @cached_property
    def egress(self) -> AsyncEgress:
        from stockade.aio.egress import AsyncEgress

        return AsyncEgress(self.transport)

    @cached_property
    def secrets(self) -> AsyncSecrets:
        from stockade.aio.egress import AsyncSecrets

        return AsyncSecrets(self.transport)

    @cached_property
    def grants(self) -> AsyncGrants:
        from stockade.aio.grants import AsyncGrants

        return AsyncGrants(self.transport)

    @cached_property
    def hosts(self) -> AsyncHosts:
        from stockade.aio.fleet import AsyncHosts

        return AsyncHosts(self.transport)

    @cached_property
    def operators(self) -> AsyncOperators:
        from stockade.aio.fleet import AsyncOperators

        return AsyncOperators(self.transport)

    @cached_property
    def apps(self) -> AsyncApps:
        from stockade.aio.apps import AsyncApps

        return AsyncApps(self.transport)

    @cached_property
    def keys(self) -> AsyncKeys:
        from stockade.aio.identity import AsyncKeys

        return AsyncKeys(self.transport)

    @cached_property
    def orgs(self) -> AsyncOrgs:
        from stockade.aio.identity import AsyncOrgs

        return AsyncOrgs(self.transport)

    @cached_property
    def identity_provider(self) -> AsyncIdentityProvider:
        from stockade.aio.sign_in import AsyncIdentityProvider

        return AsyncIdentityProvider(self.transport)

    @cached_property
    def people(self) -> AsyncPeople:
        from stockade.aio.sign_in import AsyncPeople

        return AsyncPeople(self.transport)

    @cached_property
    def workloads(self) -> AsyncWorkloads:
        from stockade.aio.sign_in import AsyncWorkloads

        return AsyncWorkloads(self.transport)
