"""Rotation re-wraps keys, rewrites no object and loses nothing."""

import json

import pytest

from stockade import Conflict, InvalidRequest, PermissionDenied
from stockade_services.keys import FileRootKey
from stockade_services.keys.root import KeyRefused


def test_a_snapshot_restores_after_both_rotations(site, tenant_of):
    tenant = tenant_of(site)
    sandbox = tenant.sandbox()
    sandbox.files.write("note", "before")
    snapshot = sandbox.snapshot()
    objects, key = site.objects(tenant.id), site.access(tenant.id, snapshot.id).key

    def wrapped():
        return site.wrapped("org_keys", org_id=tenant.id), site.wrapped("data_keys", org_id=tenant.id)

    first = wrapped()
    assert tenant.client.encryption.rotate().org_key_version == 2
    second = wrapped()
    assert site.stack.operator.encryption.rotate_root().org_keys_rewrapped >= 1
    third = wrapped()

    assert first[0] != second[0] != third[0]
    assert first[1] != second[1] == third[1]
    assert (site.objects(tenant.id), site.access(tenant.id, snapshot.id).key) == (objects, key)
    assert tenant.sandbox(from_snapshot=snapshot.id).files.read_text("note") == "before"
    site.stack.wait_for_event("org_key.rotated", tenant.key)


def test_the_old_root_key_leaves_the_file(embedded, tenant_of):
    tenant = tenant_of(embedded)
    before = tenant.client.encryption.get()
    (wrapped,) = embedded.wrapped("org_keys", org_id=tenant.id)
    with pytest.raises(PermissionDenied):
        tenant.client.encryption.rotate_root()

    rotated = json.loads(embedded.stack.cli("encryption", "rotate-root", "--json").stdout)

    assert tenant.client.encryption.get().root_key_id == rotated["root_key_id"] != before.root_key_id
    with pytest.raises(KeyRefused, match=before.root_key_id):
        FileRootKey(embedded.stack.home.state("gateway") / "root.key").unwrap(wrapped, tenant.id)


def test_an_org_moves_to_its_own_kms_key_and_back_but_never_to_one_that_does_not_work(cloud, kms, tenant_of):
    tenant, own, disabled = tenant_of(cloud), kms.new_key(), kms.new_key()
    keys = tenant.client.encryption
    kms.client.disable_key(KeyId=disabled)
    platform = keys.get()
    for words, key in {"is disabled": disabled, "does not exist": "alias/unknown"}.items():
        with pytest.raises(Conflict, match=words):
            keys.use_kms_key(key)
    with pytest.raises(InvalidRequest):
        keys.use_kms_key("https://kms.test/key")
    assert keys.get() == platform

    assert keys.use_kms_key(own).root_key_id == own
    cloud.stack.operator.encryption.rotate_root()
    assert keys.rotate().root_key_id == own
    changed = cloud.stack.wait_for_event("org_key.changed", tenant.key)["details"]
    assert (changed["root_kind"], changed["root_id"]) == ("customer-kms", own)
    assert keys.use_platform_key().root_key_id == platform.root_key_id


def test_without_a_kms_a_customers_key_is_refused(embedded, tenant_of):
    with pytest.raises(Conflict, match="no access to a KMS"):
        tenant_of(embedded).client.encryption.use_kms_key("alias/mine")


def test_an_install_says_at_start_where_objects_rest_and_under_which_root(site):
    operator = site.stack.access.operator_key
    storage = site.stack.wait_for_event("storage.configured", operator)["details"]
    keys = site.stack.wait_for_event("keys.configured", operator)["details"]
    expected = ("s3", "kms") if hasattr(site, "s3") else ("directory", "file")
    assert (storage["store_kind"], keys["root_kind"]) == expected
