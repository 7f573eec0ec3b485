"""A delete leaves no object, cached chunk or key, and a receipt is complete only once that is so."""

import json
from datetime import timedelta

import pytest

from stockade import AuthenticationFailed, NotFound
from stockade_services.errors import Corrupt
from stockade_snapshotd.cipher import BundleCipher
from tests.harness.programs import PATIENCE, eventually
from tests.storage.guests import ask, hold


def assert_nothing_left(site, tenant):
    assert site.versions(tenant.id) == []
    assert site.cached(tenant.id) == []
    assert site.wrapped("data_keys", org_id=tenant.id) == []


def files_holding(site, blobs):
    files = (path for path in site.stack.home.state("gateway").rglob("*") if path.is_file())
    return [path.name for path in files if any(blob in path.read_bytes() for blob in blobs)]


def test_a_delete_leaves_nothing_and_a_copy_of_the_objects_no_longer_opens(site, tenant_of):
    tenant = tenant_of(site)
    sandbox = tenant.sandbox()
    snapshot = sandbox.snapshot()
    sandbox.hibernate()
    copy = site.objects(snapshot.id)
    for key, data in copy.items():
        site.put(key, data)  # In a bucket this makes an old version.
    manifest = next(data for key, data in copy.items() if key.endswith("manifest"))
    access = site.access(tenant.id, snapshot.id)
    BundleCipher.open_manifest(access, manifest)
    wrapped = site.wrapped("data_keys", org_id=tenant.id)
    assert len(wrapped) == 2 and site.cached(snapshot.id)

    receipt = tenant.client.deletions.wait(sandbox.delete())

    assert_nothing_left(site, tenant)
    assert files_holding(site, [*wrapped, access.key]) == []
    assert {(artifact.of, artifact.type) for artifact in receipt.artifacts} == {
        (of, kind)
        for of in ("snapshot", "hibernated_image")
        for kind in ("data_key", "cached_chunks", "objects")
    }
    assert all(
        a.how and receipt.created_at <= a.removed_at <= receipt.completed_at for a in receipt.artifacts
    )
    assert abs(receipt.recoverable_until - receipt.created_at - timedelta(days=35)) < timedelta(minutes=1)
    recorded = site.stack.wait_for_event("deletion.completed", tenant.key, resource=sandbox.id)
    assert recorded["details"]["artifacts"] == receipt.model_dump(mode="json")["artifacts"]

    for key, data in copy.items():
        site.put(key, data)
    with pytest.raises(NotFound):
        tenant.sandbox(from_snapshot=snapshot.id)
    # Nor does the org's key, which lives on, make the same data key again.
    access.key = site.access(tenant.id, tenant.sandbox().snapshot().id).key
    with pytest.raises(Corrupt):
        BundleCipher.open_manifest(access, manifest)


def test_a_deletion_finishes_after_snapshotd_and_the_gateway_are_killed_in_the_middle(cloud, tenant_of):
    tenant = tenant_of(cloud)
    sandbox = tenant.sandbox()
    snapshot = sandbox.snapshot()

    with cloud.relay.stalling(b"DELETE ") as shredding:
        deletion_id = sandbox.delete()
        assert shredding.wait(60 * PATIENCE)
        cloud.stack.kill("snapshotd")
    try:
        receipt = eventually(lambda: (r := tenant.client.deletions.get(deletion_id)).waiting_for and r)
        assert receipt.status == "pending" and "snapshotd" in receipt.waiting_for
        assert [artifact.type for artifact in receipt.artifacts if not artifact.removed_at] == ["objects"]
        assert cloud.versions(snapshot.id)
        assert cloud.wrapped("data_keys", org_id=tenant.id) == []
        assert cloud.stack.events(tenant.key, event="deletion.completed") == []
        cloud.stack.kill("gateway")
        cloud.stack.start("gateway")
    finally:
        cloud.stack.start("snapshotd")
        cloud.stack.wait_until_ready(())

    tenant.client.deletions.wait(deletion_id)
    assert_nothing_left(cloud, tenant)
    cloud.stack.wait_for_event("deletion.completed", tenant.key, resource=sandbox.id)
    names = [event["event"] for event in cloud.stack.events(tenant.key, resource=sandbox.id)]
    assert [name for name in names if name.startswith("deletion.")] == [
        "deletion.requested",
        "deletion.completed",
    ]


def test_the_cache_of_a_snapshotd_that_was_down_is_cleared_and_a_restored_guest_lives_on(embedded, tenant_of):
    tenant = tenant_of(embedded)
    parent = tenant.sandbox()
    checksum = hold(parent, 16)
    snapshot = parent.snapshot()
    embedded.drop_cache()
    child = tenant.sandbox(from_snapshot=snapshot.id)

    with embedded.stack.without("snapshotd", kill=True):
        deletion_id = tenant.client.snapshots.delete(snapshot.id)
        eventually(lambda: tenant.client.deletions.get(deletion_id).waiting_for)
        assert embedded.cached(snapshot.id)
        assert [receipt.id for receipt in tenant.client.deletions.list(status="pending")] == [deletion_id]

    tenant.client.deletions.wait(deletion_id)
    assert_nothing_left(embedded, tenant)
    assert ask(child, "checksum") == checksum
    assert embedded.cached(tenant.id) == []


def test_terminating_an_org_removes_all_it_has_and_nothing_of_another(site, tenant_of):
    other = tenant_of(site)
    spared = other.sandbox().snapshot()
    org, client = site.stack.new_org()
    client.volumes.create("data", 16)
    writer = client.sandboxes.create(volumes=[{"name": "data", "mount_path": "/data"}])
    client.volumes.detach("data", writer.id)
    writer.snapshot()
    client.volumes.attach("data", writer.id)
    client.sandboxes.create().hibernate()
    wrapped = site.wrapped("data_keys", org_id=org.id) + site.wrapped("org_keys", org_id=org.id)
    assert len(wrapped) == 4
    assert site.stack.request("DELETE", f"/v1/orgs/{org.id}", org.api_key).status_code == 403

    done = site.stack.cli("org", "terminate", org.slug, "--yes", "--wait", "--json")

    receipt = json.loads(done.stdout)
    assert receipt["status"] == "complete" and receipt["recoverable_until"]
    assert_nothing_left(site, org)
    assert site.wrapped("org_keys", org_id=org.id) == [] and files_holding(site, wrapped) == []
    site.stack.assert_gone(writer.id)
    with pytest.raises(AuthenticationFailed):
        client.sandboxes.list()
    assert site.stack.operator.deletions.terminate_org(org.id).id == receipt["id"]
    site.stack.wait_for_event("deletion.completed", site.stack.access.operator_key, resource=org.id)
    assert other.sandbox(from_snapshot=spared.id).exec("true").ok


def test_a_receipt_is_its_own_orgs_alone(embedded, tenant_of):
    tenant = tenant_of(embedded)
    volume = tenant.client.volumes.create("data", 16)
    deletion_id = tenant.client.volumes.delete("data")

    for stranger in (embedded.stack.client, embedded.stack.operator):
        with pytest.raises(NotFound):
            stranger.deletions.get(deletion_id)
        assert stranger.deletions.list(resource=volume.id) == []
    shown = embedded.stack.cli("deletion", "show", volume.id, "--wait", env={"STOCKADE_API_KEY": tenant.key})
    assert "complete" in shown.stdout and "had no such key" in shown.stdout
    assert tenant.client.deletions.get(deletion_id).recoverable_until is None
