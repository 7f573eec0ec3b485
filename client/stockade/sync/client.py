# Generated from ../aio/client.py by `make generate`. Do not edit.
"""The entry to everything that one key can do."""

import os
from typing import Self

from stockade.connection import Connection
from stockade.sync.apps import Apps
from stockade.sync.audit import Audit
from stockade.sync.databases import Databases
from stockade.sync.egress import Egress, Secrets
from stockade.sync.evidence import Evidence
from stockade.sync.fleet import Hosts, Operators
from stockade.sync.identity import Keys, Orgs
from stockade.sync.sandboxes import Sandboxes, Snapshots
from stockade.sync.storage import Deletions, Encryption, Volumes
from stockade.sync.templates import Templates
from stockade.sync.transport import RETRIES, TIMEOUT, Transport


class Client:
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
        self.transport = transport = Transport(connection, timeout=timeout, retries=retries)
        self.sandboxes = Sandboxes(transport)
        self.snapshots = Snapshots(transport)
        self.audit = Audit(transport)
        self.evidence = Evidence(transport)
        self.databases = Databases(transport)
        self.volumes = Volumes(transport)
        self.deletions = Deletions(transport)
        self.encryption = Encryption(transport)
        self.templates = Templates(transport)
        self.egress = Egress(transport)
        self.secrets = Secrets(transport)
        self.hosts = Hosts(transport)
        self.operators = Operators(transport)
        self.apps = Apps(transport)
        self.keys = Keys(transport)
        self.orgs = Orgs(transport)

    def close(self) -> None:
        self.transport.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
