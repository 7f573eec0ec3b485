"""Managed PostgreSQL, through ordinary clients."""

import asyncio
import json
import os
import secrets
import signal
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import asyncpg
import grpc
import httpx
import pandastack
import pytest

from stockade import Conflict, InvalidRequest, NotFound, PermissionDenied
from stockade_protos.gateway.v1 import database_pb2 as pb
from stockade_protos.gateway.v1.database_pb2_grpc import DatabaseServiceStub
from tests.harness import leaks
from tests.harness.images import require_image
from tests.harness.markers import files_holding, holds
from tests.harness.programs import PATIENCE, eventually
from tests.storage.databases import TEMPLATE, psql, write_and_await_archive

pytestmark = pytest.mark.timeout(900)
GUEST_PSQL = "/usr/lib/postgresql/15/bin/psql"


class Shop:
    """An org with one database."""

    def __init__(self, site, org, client):
        self.site, self.stack, self.org, self.client = site, site.stack, org, client
        self.began, self.databases = time.time(), client.databases
        self.id = self.databases.create("shop", storage_mb=256, always_on=True).id

    @property
    def url(self):
        return self.databases.get(self.id).connection_url

    def event(self, name, resource=None):
        return self.stack.wait_for_event(name, self.org.api_key, resource=resource or self.id)

    def kill_vmm(self):
        """Returns once it runs in another machine."""
        old = self.databases.get(self.id).sandbox_id
        for pid in leaks.vmm_pids(old):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.databases.get(self.id).sandbox_id not in (None, old), "a new machine", 300)
        self.stack.assert_gone(old)

    def command(self, *arguments, status=0):
        done = self.stack.cli("database", *arguments, "--json", env={"STOCKADE_API_KEY": self.org.api_key})
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)


@contextmanager
def opened_shop(site):
    require_image(TEMPLATE)
    org, client = site.stack.new_org(allow_persistent=True)
    try:
        yield Shop(site, org, client)
    finally:
        deletions = site.stack.operator.deletions
        deletions.wait(deletions.terminate_org(org.id).id)


@pytest.fixture(scope="module")
def shop(cloud):
    with opened_shop(cloud) as shared:
        yield shared


@pytest.fixture
def own_shop(cloud):
    with opened_shop(cloud) as own:
        yield own


@pytest.mark.soak
def test_commits_survive_a_killed_vmm_a_clone_has_those_before_its_time_and_a_delete_leaves_none(own_shop):
    shop, url, marker = own_shop, own_shop.url, secrets.token_hex(24)
    names = "SELECT string_agg(name, ',' ORDER BY name) FROM orders"

    async def insert_by_asyncpg():
        connection = await asyncpg.connect(url)
        await connection.execute("INSERT INTO orders VALUES ('second', $1)", marker)
        await connection.close()

    psql(url, "CREATE TABLE orders (name text, note text)", "INSERT INTO orders VALUES ('first')")
    asyncio.run(insert_by_asyncpg())
    shop.kill_vmm()
    assert psql(url, names) == "first,second"

    chosen = datetime.now(UTC)
    time.sleep(2)  # The guest's clock stamps a commit, and it may lag the host's.
    psql(url, "DELETE FROM orders WHERE name = 'first'", "INSERT INTO orders VALUES ('third')")
    clone = shop.databases.clone(shop.id, target_time=chosen)
    assert psql(clone.connection_url, names, "INSERT INTO orders VALUES ('only here')") == "first,second"
    assert psql(url, names) == "second,third"
    assert (clone.cloned_from, clone.label) == (shop.id, "shop (clone)")
    assert clone.password not in url

    objects = shop.site.objects(shop.id)
    assert any(".base-" in key for key in objects) and any(".0000000" in key for key in objects)
    assert not any(holds(marker.encode(), data) for data in objects.values())
    assert files_holding(marker.encode(), shop.stack.home.path, changed_since=shop.began), "its volume has it"

    machines = [database.sandbox_id for database in shop.databases.list()]
    for deletion in [shop.databases.delete(each) for each in (clone.id, shop.id)]:
        parts = {artifact.of for artifact in shop.client.deletions.wait(deletion).artifacts}
        assert parts >= {"volume", "base_backups_and_wal", "credentials"}
    assert shop.site.versions(shop.org.id) == [] and shop.site.cached(shop.org.id) == []
    assert shop.site.wrapped("data_keys", org_id=shop.org.id) == []
    for sandbox_id in machines:
        shop.stack.assert_gone(sandbox_id)
    assert files_holding(marker.encode(), shop.stack.home.path, changed_since=shop.began) == []
    assert "no such database" in psql(url, "SELECT 1", check=False)
    assert shop.event("deletion.completed")["details"]["deletion_id"] == deletion


@pytest.mark.soak
def test_clients_get_in_over_tls_with_the_password_and_not_otherwise(shop, tmp_path):
    database = shop.databases.get(shop.id)
    url = database.connection_url
    (tmp_path / "ca.pem").write_text(shop.databases.connection(shop.id).ca_certificate)
    verified = url.replace("=require", f"=verify-full&sslrootcert={tmp_path}/ca.pem")
    psql(verified, "CREATE TABLE notes (text text)", "INSERT INTO notes VALUES ('from psql')")

    async def use_asyncpg():
        connection = await asyncpg.connect(url)
        await connection.execute("INSERT INTO notes VALUES ($1)", "é" * 300_000)
        with pytest.raises(TimeoutError):
            await connection.execute("SELECT pg_sleep(3600)", timeout=1)  # It sends a request to cancel.
        lengths = await connection.fetch("SELECT length(text) FROM notes ORDER BY 1")
        await connection.close()
        return [row[0] for row in lengths]

    assert asyncio.run(use_asyncpg()) == [9, 300_000]
    assert psql(url, "SELECT rolsuper FROM pg_roles WHERE rolname = current_user") == "f"
    for words, wrong in {
        "only over TLS": url.replace("=require", "=disable"),
        "password authentication failed": url.replace(database.password, "guess"),
        'failed for user "postgres"': url.replace("owner.", "postgres."),
        "no such database": url.replace(shop.id, "dbunknown"),
    }.items():
        assert words in psql(wrong, "SELECT 1", check=False)
    assert shop.event("database.connection_refused")["actor"]["source_ip"] == "127.0.0.1"
    assert database.password not in json.dumps(shop.stack.events(shop.org.api_key))
    assert database.password not in shop.site.sql("SELECT row_to_json(databases) FROM databases")
    assert files_holding(database.password.encode(), shop.stack.home.path, changed_since=shop.began) == []


@pytest.mark.soak
def test_wal_is_archived_on_time_after_a_crash_recovery(shop):
    psql(shop.url, "CREATE TABLE crashed AS SELECT 1")
    shop.kill_vmm()
    for number in (2, 3):  # The first may share a segment with the end of the recovery.
        write_and_await_archive(
            shop.url, f"INSERT INTO crashed VALUES ({number})", lambda: shop.site.versions(shop.id)
        )


@pytest.mark.soak
def test_an_archive_that_falls_behind_raises_an_alert_and_catches_up(own_shop):
    shop = own_shop
    assert shop.stack.events(shop.org.api_key, event="alert.raised") == []
    shop.site.s3.stop()
    try:
        segment = psql(
            shop.url, "CREATE TABLE late AS SELECT 1", "SELECT pg_walfile_name(pg_current_wal_lsn())"
        )
        (alert,) = eventually(lambda: shop.stack.events(shop.org.api_key, event="alert.raised"), "it", 300)
    finally:
        shop.site.s3.start()
    assert (alert["resource"]["id"], alert["outcome"]["reason"]) == (shop.id, "archive_behind")
    eventually(lambda: any(segment in key for key in shop.site.versions(shop.id)), "it to catch up", 120)
    eventually(lambda: not shop.databases.get(shop.id).error, "the error to be cleared")


@pytest.mark.soak
def test_only_a_granted_sandbox_connects_and_a_reset_shuts_the_old_password_out(shop):
    with shop.stack.sandbox(TEMPLATE, client=shop.client) as sandbox:
        with pytest.raises(Conflict, match="Port 5432 is in use"):
            shop.databases.grant(shop.id, sandbox_id=sandbox.id)
        assert not sandbox.exec([GUEST_PSQL, shop.url, "-c", "SELECT 1"]).ok
        url = shop.databases.grant(shop.id, sandbox_id=sandbox.id, port=6432).connection_url
        assert sandbox.exec([GUEST_PSQL, url, "-Atc", "SELECT current_user"]).check().stdout == "owner\n"

        def sleeper(url):
            process = sandbox.start([GUEST_PSQL, url, "-c", "SELECT pg_sleep(3601)"])
            sleeping = "SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(3601)'"
            eventually(lambda: psql(shop.url, sleeping) == "1", "the query to run")
            return process

        old_url, session = shop.url, sleeper(url)
        shop.databases.reset_credentials(shop.id)
        assert "terminating connection" in session.wait().stderr
        assert "password authentication failed" in psql(old_url, "SELECT 1", check=False)

        url = shop.databases.grant(shop.id, sandbox_id=sandbox.id, port=6432).connection_url
        session = sleeper(url)
        shop.databases.revoke(shop.id, sandbox.id)
        assert not session.wait().ok
        assert not sandbox.exec([GUEST_PSQL, f"{url}&connect_timeout=3", "-c", "SELECT 1"]).ok
    assert shop.event("database.granted")["details"]["grantee_id"] == sandbox.id


@pytest.mark.soak
def test_a_granted_app_connects_as_it_starts_and_a_sandbox_with_its_label_does_not(shop, internet):
    start = f"""{GUEST_PSQL} "$DATABASE_URL" -Atc 'SELECT 6 * 7' >index.html"""
    files = {"Procfile": f"web: {start} && exec /.stockade/agent/busybox httpd -f -p $PORT"}
    git_url = f"{internet.serve_git('shop-git.test', files).url}/repo.git"
    apps = shop.client.apps
    app = apps.create("web", git_url, template=TEMPLATE)
    url = shop.databases.grant(shop.id, app_id="web", port=6432).connection_url
    apps.set_variable("web", "DATABASE_URL", url, secret=True)

    apps.deploy("web")

    assert httpx.get(app.url, timeout=120 * PATIENCE, trust_env=False).text == "42\n"
    with shop.stack.sandbox(TEMPLATE, client=shop.client, metadata={"app_id": app.id}) as impostor:
        shop.databases.grant(shop.id, app_id="web", port=6432)
        assert "refused" in impostor.exec([GUEST_PSQL, url, "-Atc", "SELECT 1"]).stderr
    assert app.id in [grant.grantee_id for grant in shop.databases.grants(shop.id)]
    shop.client.deletions.wait(apps.delete("web"))
    assert app.id not in [grant.grantee_id for grant in shop.databases.grants(shop.id)]


@pytest.mark.soak
def test_bad_requests_are_refused_by_name(shop):
    with shop.stack.sandbox() as strangers, pytest.raises(NotFound):
        shop.databases.grant(shop.id, sandbox_id=strangers.id)
    with pytest.raises(PermissionDenied, match="--allow-persistent"):
        shop.stack.new_org()[1].databases.create(wait=False)
    for words, call in {
        "no size '16g'": lambda: shop.databases.create(size="16g", wait=False),
        "storage_mb": lambda: shop.databases.create(storage_mb=1, wait=False),
        "at most": lambda: shop.databases.create(storage_mb=1 << 40, wait=False),
        "label": lambda: shop.databases.create("a\0b", wait=False),
        "either sandbox_id or app_id": lambda: shop.databases.grant(shop.id),
        "future": lambda: shop.databases.clone(shop.id, target_time=datetime.now(UTC) + timedelta(hours=1)),
        "timezone": lambda: shop.databases.clone(shop.id, target_time=datetime.fromisoformat("2020-01-01")),
    }.items():
        with pytest.raises(InvalidRequest, match=words):
            call()
    with pytest.raises(Conflict, match="reaches back to"):
        shop.databases.clone(shop.id, target_time=datetime(2020, 1, 1, tzinfo=UTC))
    assert shop.client.volumes.list() == []
    assert [database.connection_url for database in shop.databases.list()] == [None]


@pytest.mark.soak
def test_pandastacks_sdk_makes_clones_fails_over_and_deletes_on_an_embedded_install(stack):
    require_image(TEMPLATE)
    org, client = stack.new_org(allow_persistent=True)
    theirs = pandastack.Client(api_url=stack.url, api_key=org.api_key).databases
    made = theirs.create(label="theirs", size="1g", timeout=180 * PATIENCE)
    database_id = made["id"]
    psql(made["connection_url"], "CREATE TABLE kept AS SELECT 5")
    assert theirs.connection(database_id)["connection_url"] == made["connection_url"]
    assert [database["label"] for database in theirs.list()] == ["theirs"]
    assert theirs.update(database_id, always_on=True)["always_on"]
    assert theirs.wake(database_id)["status"] == "running"
    url = theirs.reset_credentials(database_id)["connection_url"]
    assert url != made["connection_url"]

    moved = theirs.failover(database_id)
    assert moved["sandbox_id"] not in (None, made["sandbox_id"]) and psql(url, "TABLE kept") == "5"
    clone = theirs.clone(database_id, target_time=datetime.now(UTC).isoformat())
    assert psql(clone["connection_url"], "TABLE kept") == "5"

    for each in (clone["id"], database_id):
        theirs.delete(each)
    assert theirs.list() == []
    eventually(lambda: not client.deletions.list(status="pending"), "the receipts")


@pytest.mark.soak
def test_the_command_and_the_grpc_face_do_the_same(shop):
    address = json.loads((shop.stack.home.path / "endpoints.json").read_text())["grpc"]
    with grpc.insecure_channel(address) as channel, shop.stack.sandbox(client=shop.client) as sandbox:

        def call(method, key=shop.org.api_key, **fields):
            request = getattr(pb, f"{method}Request")(**fields)
            metadata = [("authorization", f"Bearer {key}")]
            return getattr(DatabaseServiceStub(channel), method)(request, metadata=metadata, timeout=600)

        made = shop.command("create", "--label", "typed", "--storage-mb", 256, "--always-on")
        own = made["id"]
        assert call("GetDatabase", id=own).database.connection_url == made["connection_url"]
        with pytest.raises(grpc.RpcError) as refusal:
            call("GetDatabase", shop.stack.access.api_key, id=own)
        assert refusal.value.code() == grpc.StatusCode.NOT_FOUND

        url = call("ResetDatabaseCredentials", id=own).database.connection_url
        assert shop.command("url", own)["connection_url"] == url != made["connection_url"]
        assert psql(shop.command("reset-credentials", own)["connection_url"], "SELECT 1") == "1"
        assert ":7000/" in call("GrantDatabase", id=own, sandbox_id=sandbox.id, port=7000).connection_url
        assert [grant["port"] for grant in shop.command("grants", own)] == [7000]
        shop.command("revoke", own, sandbox.id)
        assert shop.command("grants", own) == []
        assert shop.command("grant", own, "--sandbox", sandbox.id)["port"] == 5432
        call("RevokeDatabaseGrant", id=own, grantee_id=sandbox.id)
        assert shop.databases.grants(own) == []
        assert call("FailOverDatabase", id=own).database.sandbox_id not in ("", made["sandbox_id"])
        assert shop.command("update", own, "--no-always-on")["always_on"] is False

        others = [
            call("CreateDatabase", label="called", storage_mb=256).database.id,
            call("CloneDatabase", id=own, label="copy", target_time=datetime.now(UTC)).database.id,
        ]
        assert {each["label"] for each in shop.command("ls")} == {"shop", "typed", "called", "copy"}
        for each in others:  # They are still being made.
            shop.client.deletions.wait(call("DeleteDatabase", id=each).deletion_id)
        assert shop.command("rm", own, "--wait")["status"] == "complete"
        assert [database.id for database in call("ListDatabases").databases] == [shop.id]
    assert [key for each in (own, *others) for key in shop.site.versions(each)] == []


@pytest.mark.soak
def test_an_idle_database_hibernates_and_a_connection_wakes_it(shop):
    psql(shop.url, "CREATE TABLE sleeper AS SELECT 42")
    shop.databases.set_always_on(shop.id, False)
    try:
        eventually(lambda: shop.databases.get(shop.id).status == "hibernated", "it to hibernate", 300)
        sandbox_id = shop.databases.get(shop.id).sandbox_id
        assert not leaks.vmm_pids(sandbox_id)
        assert psql(shop.url, "SELECT pg_sleep(8)", "TABLE sleeper") == "42", "a session keeps it awake"
    finally:
        shop.databases.set_always_on(shop.id, True)
    eventually(lambda: shop.databases.get(shop.id).status == "running", "it to run", 300)
    assert shop.databases.get(shop.id).sandbox_id == sandbox_id
    write_and_await_archive(shop.url, "INSERT INTO sleeper VALUES (43)", lambda: shop.site.versions(shop.id))


@pytest.mark.soak
def test_the_scheduled_restore_test_is_evidence_and_fails_on_a_damaged_archive(own_shop):
    shop = own_shop

    def inventoried():
        report = shop.stack.request("GET", "/v1/evidence/assessment", shop.org.api_key).raise_for_status()
        return {row["id"]: row["restore_test"] for row in report.json()["inventory"]["databases"]}

    psql(shop.url, "CREATE TABLE kept AS SELECT 7")
    shop.site.sql(f"UPDATE databases SET restore_test_due_at = now() WHERE id = '{shop.id}'")
    eventually(lambda: shop.databases.get(shop.id).restore_test_passed, "the scheduled test", 300)
    tested = shop.event("database.restore_tested")
    assert tested["outcome"]["status"] == "completed"
    shop.event("sandbox.destroyed", tested["details"]["sandbox_id"])
    eventually(lambda: inventoried() == {shop.id: "pass"}, "the inventory to say so")

    key, intact = next(
        (key, data)
        for key, data in shop.site.objects(f"{shop.id}/").items()
        if "base-" in key and "pack" in key
    )
    shop.site.put(key, intact[:99] + bytes([intact[99] ^ 1]) + intact[100:])
    shop.site.drop_cache()
    assert shop.command("test-restore", shop.id, status=1)["restore_test_passed"] is False
    eventually(lambda: shop.event("database.restore_tested")["outcome"].get("reason") == "corrupt")
    eventually(lambda: inventoried() == {shop.id: "fail"}, "the inventory to say so")

    with pytest.raises(Conflict, match=r"went back to its volume.*corrupt"):
        shop.databases.fail_over(shop.id)
    assert psql(shop.url, "TABLE kept") == "7"


@pytest.mark.soak
def test_a_failover_waits_for_the_bucket_and_loses_no_commit_and_old_backups_then_expire(own_shop):
    shop, before = own_shop, own_shop.databases.get(own_shop.id)
    (first_base,) = {key.split("/")[-2] for key in shop.site.versions(f"{shop.id}/") if ".base-" in key}

    shop.site.s3.stop()
    try:
        psql(shop.url, "CREATE TABLE moved AS SELECT 9")
        path = f"/v1/databases/{shop.id}/failover"
        shop.stack.request("POST", path, shop.org.api_key, params={"wait": False}).raise_for_status()
        eventually(lambda: shop.databases.get(shop.id).error, "it to say what holds it up", 300)
    finally:
        shop.site.s3.start()

    assert shop.databases.wait(shop.id).sandbox_id != before.sandbox_id
    assert psql(before.connection_url, "TABLE moved") == "9"
    assert shop.event("database.failed_over")["details"]["origin"] == "archive"

    assert shop.site.versions(first_base)
    shop.site.sql(
        "UPDATE database_archive SET created_at = created_at - interval '8 days' "
        f"WHERE database_id = '{shop.id}'"
    )
    eventually(lambda: not shop.site.versions(first_base), "the first base backup to go")
    psql(shop.url, "INSERT INTO moved VALUES (10)")
    assert psql(shop.command("clone", shop.id)["connection_url"], "TABLE moved") == "9\n10"
