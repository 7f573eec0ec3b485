"""What a fleet that is still running holds for its tenants, read from where it is kept."""

import sqlite3
from contextlib import closing
from pathlib import Path

from stockade_hostd.settings import HostdSettings
from stockade_netd.settings import Settings as NetdSettings
from stockade_snapshotd.pager import Pager
from stockade_snapshotd.settings import Settings as SnapshotdSettings
from tests.harness import leaks

_ROWS = {
    "sandbox rows": "SELECT id, status FROM sandboxes WHERE status NOT IN ('deleted', 'failed') OR unsettled",
    "snapshot rows": "SELECT id, kind, status FROM snapshots WHERE status != 'deleted'",
    "data keys": "SELECT owner_id FROM data_keys",
    "deletions": "SELECT id, waiting_for FROM deletions WHERE completed_at IS NULL",
    "failing jobs": "SELECT kind, arguments, error FROM jobs WHERE failures > 0",
}


def leftovers(fleet, postgres):
    """By kind. It is empty once every sandbox and snapshot has gone and every event has been delivered."""
    found = {kind: postgres.sql(query) for kind, query in _ROWS.items()}
    pages = fleet.s3.client().get_paginator("list_objects_v2").paginate(Bucket=fleet.bucket)
    keys = [one["Key"] for page in pages for one in page.get("Contents", [])]
    found["objects"] = [key for key in keys if not key.startswith("objects/_platform/")]
    for host in fleet.hosts:
        for kind, items in _on(host).items():
            found.setdefault(kind, []).extend(f"{host.name}: {item}" for item in items)
    # Last, since what is still under way above ends by posting an event.
    found["undelivered events"] = [
        str(outbox)
        for machine in fleet.machines
        for outbox in machine.home.path.glob("*/outbox.db")
        if _column(outbox, "SELECT position FROM waiting LIMIT 1")
    ] + postgres.sql("SELECT position FROM pending_events LIMIT 1")
    return {kind: items for kind, items in found.items() if items}


def _on(host):
    home, run = host.home.path, host.home.run
    spare = NetdSettings.model_fields["pool_size"].default
    served = Pager(SnapshotdSettings.model_construct(home=host.home)).status()
    # As many machines may wait for a create as hostd keeps of the one bake. Any more, and all are leftovers.
    prepared = leaks.prepared(host.home)
    if len(prepared) > HostdSettings.model_fields["prepared_machines"].default:
        prepared = set()
    groups = map(Path, leaks.install_traces(host.home).get("cgroups", []))
    cells = [path for root in (home, run) for path in root.glob("hostd/cells/*")]
    return {
        "cgroups": [path for path in groups if path.name[:3] in ("sbx", "pre") and path.name not in prepared],
        "cells": [path for path in cells if path.name not in prepared]
        + list(leaks.owners(host.home).values()),
        "captures": [path for root in (home, run) for path in root.glob("hostd/captures/*")],
        "host records": _column(
            home / "hostd/ledger.db", "SELECT id FROM sandboxes UNION SELECT id FROM chores"
        ),
        "leases": [path for path in run.glob("leases/*.json") if path.stem not in prepared],
        "namespaces": list(run.glob("netns/slot-*"))[spare + len(prepared) :],
        "served memory": [one.ref.id for one in served],
        "cached chunks": [
            path
            for kept in ("cache/v1", "host-only")
            for path in (home / "snapshotd" / kept).glob("org*/**/*")
            if path.is_file()
        ],
    }


def _column(database, query):
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        return [value for (value,) in connection.execute(query)]
