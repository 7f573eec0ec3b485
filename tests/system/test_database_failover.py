"""A managed database outlives its host."""

import os
import signal

import pytest

from tests.harness import leaks
from tests.harness.fleet import running_fleet
from tests.harness.images import require_image
from tests.harness.programs import eventually
from tests.storage.databases import TEMPLATE, psql, write_and_await_archive

SETTINGS = {"STOCKADE_GATEWAY_DATABASES__ARCHIVE_SECONDS": "10", "STOCKADE_GATEWAY_LOST_AFTER_SECONDS": "20"}


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_a_database_fails_over_from_a_dead_host_with_all_that_was_archived(postgres_url, s3):
    require_image(TEMPLATE)
    with running_fleet(postgres_url, s3, SETTINGS, templates=("base", TEMPLATE)) as fleet:
        org, client = fleet.gateway.new_org(allow_persistent=True)

        def keys():
            pages = s3.client().get_paginator("list_objects_v2").paginate(Bucket=fleet.bucket)
            return [key for key in pages.search("Contents[].Key") if org.id in key]

        database = client.databases.create(storage_mb=256, always_on=True)
        url, old = database.connection_url, database.sandbox_id
        write_and_await_archive(url, "CREATE TABLE orders AS SELECT 'archived' AS name", keys)
        dead = fleet.host_of(client.sandboxes.get(old))
        vmms = leaks.vmm_pids(old)
        for name in dead.services:
            dead.kill(name)
        for pid in vmms:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: client.databases.get(database.id).status == "lost", "the loss to be noticed", 120)

        moved = client.databases.fail_over(database.id)

        living = fleet.host_of(client.sandboxes.get(moved.sandbox_id))
        assert living is not dead and moved.connection_url == url
        through_second = fleet.gateways[1].client_for(org.api_key).databases.get(database.id).connection_url
        psql(through_second, "INSERT INTO orders VALUES ('afterwards')")
        failed_over = fleet.gateway.wait_for_event("database.failed_over", org.api_key, resource=database.id)
        assert failed_over["details"]["host"] == living.name

        dead.launch()
        fleet.wait_until_ready()
        fleet.gateway.wait_for_event("sandbox.destroyed", org.api_key, resource=old)
        assert psql(url, "TABLE orders") == "archived\nafterwards", "the old volume does not come back"

        client.deletions.wait(client.databases.delete(database.id))
        assert keys() == []
        for host in fleet.hosts:
            host.assert_gone(old)
            host.assert_gone(moved.sandbox_id)
            assert list(host.home.path.rglob(f"*{database.id}*")) == []
