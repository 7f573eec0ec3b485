# Generated from ../aio/client.py by `make generate`. Do not edit.
"""The entry to everything that one key can do."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Self

from stockade.connection import Connection
from stockade.sync.transport import RETRIES, TIMEOUT, Transport

# Each part is imported when it is first used, so that a short program does not wait for the rest.
if TYPE_CHECKING:
    from stockade.sync.apps import Apps
    from stockade.sync.audit import Audit
    from stockade.sync.databases import Databases
    from stockade.sync.egress import Egress, Secrets
    from stockade.sync.evidence import Evidence
    from stockade.sync.fleet import Hosts, Operators
    from stockade.sync.grants import Grants
    from stockade.sync.identity import Keys, Orgs
    from stockade.sync.sandboxes import Sandboxes, Snapshots
    from stockade.sync.sign_in import IdentityProvider, People, Workloads
    from stockade.sync.storage import Deletions, Encryption, Volumes
    from stockade.sync.templates import Templates


class Client:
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
        self.transport = Transport(connection, timeout=timeout, retries=retries)

    def close(self) -> None:
        self.transport.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def sandboxes(self) -> Sandboxes:
        from stockade.sync.sandboxes import Sandboxes

        return Sandboxes(self.transport)

    @cached_property
    def snapshots(self) -> Snapshots:
        from stockade.sync.sandboxes import Snapshots

        return Snapshots(self.transport)

    @cached_property
    def audit(self) -> Audit:
        from stockade.sync.audit import Audit

        return Audit(self.transport)

    @cached_property
    def evidence(self) -> Evidence:
        from stockade.sync.evidence import Evidence

        return Evidence(self.transport)

    @cached_property
    def databases(self) -> Databases:
        from stockade.sync.databases import Databases

        return Databases(self.transport)

    @cached_property
    def volumes(self) -> Volumes:
        from stockade.sync.storage import Volumes

        return Volumes(self.transport)

    @cached_property
    def deletions(self) -> Deletions:
        from stockade.sync.storage import Deletions

        return Deletions(self.transport)

    @cached_property
    def encryption(self) -> Encryption:
        from stockade.sync.storage import Encryption

        return Encryption(self.transport)

    @cached_property
    def templates(self) -> Templates:
        from stockade.sync.templates import Templates

        return Templates(self.transport)

    @cached_property
    def egress(self) -> Egress:
        from stockade.sync.egress import Egress

        return Egress(self.transport)

    @cached_property
    def secrets(self) -> Secrets:
        from stockade.sync.egress import Secrets

        return Secrets(self.transport)

    @cached_property
    def grants(self) -> Grants:
        from stockade.sync.grants import Grants

        return Grants(self.transport)

    @cached_property
    def hosts(self) -> Hosts:
        from stockade.sync.fleet import Hosts

        return Hosts(self.transport)

    @cached_property
    def operators(self) -> Operators:
        from stockade.sync.fleet import Operators

        return Operators(self.transport)

    @cached_property
    def apps(self) -> Apps:
        from stockade.sync.apps import Apps

        return Apps(self.transport)

    @cached_property
    def keys(self) -> Keys:
        from stockade.sync.identity import Keys

        return Keys(self.transport)

    @cached_property
    def orgs(self) -> Orgs:
        from stockade.sync.identity import Orgs

        return Orgs(self.transport)

    @cached_property
    def identity_provider(self) -> IdentityProvider:
        from stockade.sync.sign_in import IdentityProvider

        return IdentityProvider(self.transport)

    @cached_property
    def people(self) -> People:
        from stockade.sync.sign_in import People

        return People(self.transport)

    @cached_property
    def workloads(self) -> Workloads:
        from stockade.sync.sign_in import Workloads

        return Workloads(self.transport)
