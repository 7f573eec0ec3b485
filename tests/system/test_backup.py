"""Losing the databases and restoring them, through the command."""

import json
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from stockade import AuthenticationFailed, NotFound, StockadeError
from stockade_deploy.backup import routine
from stockade_deploy.backup.container import SUFFIX, Backup
from stockade_deploy.errors import DeployError
from stockade_services.home import Home
from tests.harness.images import require_image
from tests.harness.programs import eventually
from tests.harness.stack import Stack, running_stack
from tests.storage.databases import TEMPLATE, psql, write_and_await_archive
from tests.storage.site import Site
from tests.templates import samples

CONTROL_PLANE = ("auditd", "gateway")


def command(stack, *arguments, status=0):
    done = stack.cli(*arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout) if "--json" in arguments and not status else done.stdout + done.stderr


def stop(stack):
    for name in reversed(CONTROL_PLANE):
        stack.stop(name)


def start(stack):
    for name in CONTROL_PLANE:
        stack.start(name)


def assert_log_extends(stack, directory, *checkpoints):
    stack.client.audit.export(directory / "export")
    for number, head in enumerate(checkpoints):
        (directory / str(number)).write_text(head.checkpoint)
        command(
            stack,
            "audit",
            "verify",
            directory / "export",
            "--since",
            directory / str(number),
            "--key",
            head.keys[0],
        )


def test_a_restore_verifies_from_before_and_after_and_brings_no_deleted_snapshot_back(tmp_path):
    with running_stack() as stack:
        client = stack.client
        sandbox, ended, sleeper = (client.sandboxes.create("base", ttl_seconds=900) for _ in range(3))
        sandbox.files.write("/tmp/state", "from before the backup")
        kept, deleted = sandbox.snapshot(), sandbox.snapshot()
        client.volumes.create("data", size_mb=16)
        client.volumes.attach("data", sandbox.id, mount_path="/data")
        before = client.audit.checkpoint()
        made = command(stack, "backup", "daily", "--out", tmp_path / "backups", "--json")
        assert made["data_keys_opened"] >= 2 and made["log_entries"] > 10

        client.snapshots.delete(deleted.id)
        ended.delete()
        sleeper.hibernate()
        sandbox.files.write("/data/state", "from after the backup")
        client.volumes.detach("data", sandbox.id)
        stack.wait_for_event("sandbox.hibernated", resource=sleeper.id)
        for resource in (deleted.id, ended.id):
            stack.wait_for_event("deletion.completed", resource=resource)
        after = client.audit.checkpoint()
        assert "Stop gateway and auditd" in command(stack, "backup", "restore", made["path"], status=1)
        stop(stack)
        assert "Both databases are there" in command(stack, "backup", "restore", made["path"], status=1)
        for service, lost in (
            ("gateway", "gateway.db*"),
            ("gateway", "*.key"),
            ("auditd", "audit.db*"),
            ("auditd", "*.key"),
        ):
            for path in stack.home.state(service).glob(lost):
                path.unlink()
        outcome = command(stack, "backup", "restore", tmp_path / "backups", "--json")
        assert [log["loss"] for log in outcome["logs"]] == [None, None]
        assert [sleeper.id in sentence for sentence in outcome["lost"]] == [True]
        start(stack)

        assert [snapshot.id for snapshot in client.snapshots.list()] == [kept.id]
        stack.wait_until_ready()
        with pytest.raises(NotFound):
            client.sandboxes.create(from_snapshot=deleted.id)
        assert [each.id for each in client.sandboxes.list()] == [sandbox.id]
        assert sandbox.exec("echo alive").stdout == "alive\n"
        copy = client.sandboxes.create(from_snapshot=kept.id)
        assert copy.exec("cat /tmp/state").stdout == "from before the backup"
        client.volumes.attach("data", copy.id, mount_path="/data")
        assert copy.exec("cat /data/state").stdout == "from after the backup"
        assert (
            stack.wait_for_event("sandbox.destroyed", resource=sleeper.id)["outcome"]["reason"]
            == "image_lost"
        )
        assert len(stack.events(resource=ended.id, event="sandbox.destroyed")) == 1
        assert stack.events(stack.access.operator_key, event="alert.raised") == []
        assert_log_extends(stack, tmp_path, before, after)
        controls = {control["id"]: control["result"] for control in client.evidence.assessment()["controls"]}
        assert (controls["restore-test"], controls["complete-logging"]) == ("pass", "pass")


@pytest.mark.soak
def test_replacing_the_gateways_database_keeps_the_log_and_replays_revoked_generations(tmp_path):
    (archive := tmp_path / "image.tar").write_bytes(samples.busybox())
    with running_stack() as stack:
        client = stack.client
        own = client.templates.build("own", archive=archive, memory_mb=192).generation
        official = client.templates.get("base").generation
        made = command(stack, "backup", "create", "--json")
        client.templates.revoke(own, "Compromised.")
        stack.operator.templates.revoke(official, "Compromised.")
        later = stack.client_for(client.keys.create("made after the backup").api_key)
        after = client.audit.checkpoint()
        stop(stack)
        outcome = command(stack, "backup", "restore", made["path"], "--replace", "--json")
        assert (outcome["restored"], outcome["logs"]) == (["gateway"], [])
        assert outcome["lost"] == ["API keys of default, made after the backup: made after the backup."]
        (set_aside,) = (path for path in outcome["set_aside"] if path.endswith("/gateway.db"))
        with closing(sqlite3.connect(set_aside)) as database:
            assert ("made after the backup",) in database.execute("SELECT name FROM api_keys").fetchall()
        start(stack)

        with pytest.raises(AuthenticationFailed):
            later.sandboxes.list()
        for template, generation in (("own", own), ("base", official)):
            assert client.templates.generation(generation).state == "revoked"
            with pytest.raises(StockadeError) as refusal:
                client.sandboxes.create(f"{template}@{generation}")
            assert refusal.value.code == "generation_revoked"
        restored = stack.wait_for_event("backup.restored", stack.access.operator_key)
        assert restored["details"]["replayed"]["template.revoked"] == 2
        assert_log_extends(stack, tmp_path, after)


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_a_restore_revives_no_database_password_or_grant_and_a_clone_lacks_no_commit():
    require_image(TEMPLATE)
    with running_stack({"STOCKADE_GATEWAY_DATABASES__ARCHIVE_SECONDS": "2"}, ("base", TEMPLATE)) as stack:
        org, client = stack.new_org(allow_persistent=True)
        databases, sandbox = client.databases, client.sandboxes.create("base", ttl_seconds=1800)
        kept, deleted = (databases.create(storage_mb=256, always_on=True) for _ in range(2))
        databases.grant(kept.id, sandbox_id=sandbox.id)
        made = command(stack, "backup", "create", "--json")

        write_and_await_archive(
            kept.connection_url, "CREATE TABLE later AS SELECT 8", lambda: Site(stack).versions(kept.id)
        )
        databases.reset_credentials(kept.id)
        databases.revoke(kept.id, sandbox.id)
        client.deletions.wait(databases.delete(deleted.id))
        forgotten = datetime.now(UTC)
        stop(stack)
        command(stack, "backup", "restore", made["path"], "--replace")
        start(stack)

        assert [database.id for database in databases.list()] == [kept.id]
        assert databases.grants(kept.id) == []
        backups = partial(stack.events, org.api_key, event="database.backed_up", resource=kept.id)
        eventually(lambda: len(backups()) == 2, "a new base backup", 300)
        assert "password authentication failed" in psql(kept.connection_url, "SELECT 1", check=False)
        assert psql(databases.get(kept.id).connection_url, "TABLE later") == "8"
        assert psql(databases.clone(kept.id).connection_url, "TABLE later") == "8"
        with pytest.raises(StockadeError, match="lacks the WAL segment"):
            databases.clone(kept.id, target_time=forgotten)


@pytest.fixture
def control_plane(postgres_server, postgres_url, s3, tmp_path):
    """A gateway and auditd with no host, on one PostgreSQL database, archiving to S3."""
    environment = {"STOCKADE_GATEWAY_PORT": "0", "STOCKADE_IMAGE_CACHE": str(tmp_path / "no images")}
    stack = Stack(tempfile.mkdtemp(prefix="stockade-test-"), environment=environment)
    stack.home.config_file.write_text(
        f'[gateway]\ndatabase_url = "{postgres_url}"\n'
        f'[auditd]\ndatabase_url = "{postgres_url}"\narchive = "s3://{s3.bucket(versioned=True)}"\n'
        f'[auditd.archive_s3]\nendpoint = "{s3.endpoint}"\n'
        f'access_key_id = "{s3.access_key}"\nsecret_access_key = "{s3.secret_key}"\n'
    )
    psql = postgres_server[1] / "psql"
    stack.lose_database = lambda: subprocess.run(
        [psql, "-Xq", postgres_url, "-c", "DROP SCHEMA public CASCADE; CREATE SCHEMA public"],
        check=True,
        capture_output=True,
    )
    try:
        start(stack)
        yield stack
    finally:
        stop(stack)
        shutil.rmtree(stack.home.path)
        shutil.rmtree(stack.home.run)


@pytest.mark.soak
def test_on_postgresql_a_restore_replays_revocations_and_waits_for_its_archive(control_plane, tmp_path):
    stack = control_plane
    client, operator = stack.client, stack.operator
    revoked = client.keys.create("revoked later")
    terminated, _ = stack.new_org()
    leaver = stack.request("POST", "/v1/operators", stack.access.operator_key, json={"name": "leaver"}).json()
    client.secrets.set("deleted-later", "value", host="api.example.test")
    before = client.audit.checkpoint()
    made = command(stack, "backup", "daily", "--json")
    assert made["orgs"] == 2

    client.keys.revoke(revoked.id)
    operator.deletions.terminate_org(terminated.id)
    stack.request("DELETE", "/v1/operators/leaver", stack.access.operator_key).raise_for_status()
    client.secrets.delete("deleted-later")
    operator.orgs.update("default", max_sandboxes=1)
    after = client.audit.checkpoint()
    stop(stack)
    stack.lose_database()

    unreachable = {"STOCKADE_AUDITD_ARCHIVE_S3__SECRET_ACCESS_KEY": "not the right one"}
    refused = stack.cli("backup", "restore", made["path"], env=unreachable)
    assert refused.returncode == 1 and "cannot catch up" in refused.stderr
    with pytest.raises(DeployError, match="signs nothing"):
        stack.start("auditd")
    assert not any(log["loss"] for log in command(stack, "backup", "restore", made["path"], "--json")["logs"])
    start(stack)

    for key in (revoked.api_key, terminated.api_key, leaver["api_key"]):
        with pytest.raises(AuthenticationFailed):
            stack.client_for(key).audit.checkpoint()
    assert client.secrets.list() == []
    assert [org.max_sandboxes for org in operator.orgs.list() if org.slug == "default"] == [1]
    assert_log_extends(stack, tmp_path, before, after)

    path, damaged = tmp_path / "damaged", bytearray(Path(made["path"]).read_bytes())
    damaged[-100] ^= 1
    path.write_bytes(damaged)
    assert "does not open" in command(stack, "backup", "test", path, status=1)
    eventually(
        lambda: len(list(operator.audit.events(event="backup.tested"))) == 2, "the failed test's record"
    )
    assert {c["id"]: c["result"] for c in client.evidence.assessment()["controls"]}["restore-test"] == "fail"


@pytest.mark.soak
def test_databases_that_were_restored_by_other_means_catch_up_and_replay(
    control_plane, postgres_server, postgres_url, tmp_path
):
    stack, programs, dump = control_plane, postgres_server[1], tmp_path / "dump"
    revoked = stack.client.keys.create("revoked later")
    before = stack.client.audit.checkpoint()
    made = command(stack, "backup", "create", "--json")
    subprocess.run([programs / "pg_dump", "--format=custom", "--file", dump, postgres_url], check=True)
    stack.client.keys.revoke(revoked.id)
    after = stack.client.audit.checkpoint()
    stop(stack)
    assert "is for SQLite" in command(stack, "backup", "restore", made["path"], "--replace", status=1)
    stack.lose_database()
    assert "is empty" in command(stack, "backup", "restore", "--external", status=1)

    subprocess.run([programs / "pg_restore", "--dbname", postgres_url, dump], check=True)
    outcome = command(stack, "backup", "restore", "--external", "--json")
    assert outcome["restored"] == []
    assert [log["loss"] for log in outcome["logs"]] == [None, None]
    assert any(log["caught_up"] for log in outcome["logs"])
    start(stack)
    with pytest.raises(AuthenticationFailed):
        stack.client_for(revoked.api_key).audit.checkpoint()
    restored = stack.wait_for_event("backup.restored", stack.access.operator_key)
    assert (restored["resource"]["id"], restored["details"]["replayed"]) == ("external", {"key.revoked": 1})
    assert_log_extends(stack, tmp_path, before, after)


def test_gate_results_and_branch_protection_reach_the_control(stack, tmp_path):
    started = stack.wait_for_event("service.started", stack.access.operator_key)["details"]
    commit = started["commit"] or "c" * 40
    result = {"format": "stockade-gate/1", "base": "0" * 40, "head": commit, "diff": "sha256:" + "0" * 64}
    result |= {"classification": "routine", "passed": True, "boundary": {}, "services": [], "records": []}
    (tmp_path / "gate.jsonl").write_text(json.dumps(result | {"emergencies": [], "tickets": {}}) + "\r\n")
    protection = {
        "url": "https://forge.test/repos/acme/stockade/branches/main/protection",
        "required_status_checks": {
            "strict": True,
            "contexts": ["gate"],
            "checks": [{"context": "gate", "app_id": 1}],
        },
        "required_pull_request_reviews": {
            "require_code_owner_reviews": True,
            "required_approving_review_count": 1,
        },
        "enforce_admins": {"enabled": False},
        "allow_force_pushes": {"enabled": False},
    }
    (tmp_path / "protection.json").write_text(json.dumps(protection, indent=2), encoding="utf-16")
    command(stack, "audit", "record-change", tmp_path / "gate.jsonl")
    command(stack, "audit", "record-protection", tmp_path / "protection.json")
    with pytest.raises(StockadeError, match="operator"):
        stack.client.audit.record_branch_protection(protection)
    (control,) = (c for c in stack.client.evidence.assessment()["controls"] if c["id"] == "change-management")
    reasons = {each["reason"] for each in control["exceptions"] if each["culprit"].endswith("branches/main")}
    assert reasons == {"lets administrators pass its rules by"}
    assert not started["commit"] or any(
        f"{commit[:12]} (routine)" in name for name in control["reported_apart"]
    )


def test_a_backup_opens_only_whole_unchanged_and_with_its_key(tmp_path):
    key, sources = (
        bytes(range(32)),
        {"empty": b"", "block": b"x" * 512, "odd.db": bytes(range(256)) * 300 + b"!"},
    )
    for name, content in sources.items():
        (tmp_path / name).write_bytes(content)
    backup, out = Backup(tmp_path / "file", "bak_1", datetime.now(UTC)), tmp_path / "out"
    backup.write({name: tmp_path / name for name in sources}, key)
    with pytest.raises(DeployError, match="never replaces"):
        backup.write({}, key)
    out.mkdir()
    whole = backup.path.read_bytes()
    spoiled = [whole[:length] for length in (0, 30, 70, len(whole) - 1)] + [whole + b"x"]
    spoiled += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 5)]
    for content, offered in [(whole, bytes(32)), *((each, key) for each in spoiled)]:
        backup.path.write_bytes(content)
        with pytest.raises(DeployError):
            Backup.at(backup.path).unpack(out, offered)
    assert list(out.iterdir()) == []
    backup.path.write_bytes(whole)
    assert {
        name: path.read_bytes() for name, path in Backup.at(backup.path).unpack(out, key).items()
    } == sources


def test_backups_go_before_a_receipt_says_that_they_have(tmp_path):
    for days in (40, 34.5, 33, 0):
        taken_at = datetime.now(UTC) - timedelta(days)
        Backup(tmp_path / f"{days}{SUFFIX}", "bak_1", taken_at).write({}, bytes(32))
    routine.prune(Home(tmp_path / "home"), tmp_path, ahead=timedelta(days=1))
    assert [backup.path.name for backup in routine.backups_in(tmp_path)] == [f"33{SUFFIX}", f"0{SUFFIX}"]
