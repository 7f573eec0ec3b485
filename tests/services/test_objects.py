"""One suite for both object stores."""

import os
import ssl
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from stockade_gateway.databases.certificate import own_certificate
from stockade_services.aws import aws_client
from stockade_services.errors import AlreadyExists, InvalidArgument, NotFound, Unavailable
from stockade_services.objects import AwsAccess, StoredObject, open_store
from tests.harness.programs import free_port, listening
from tests.harness.s3 import S3Server


def in_s3(s3, bucket, **changes):
    access = {"endpoint": s3.endpoint, "access_key_id": s3.access_key, "secret_access_key": s3.secret_key}
    return open_store(f"s3://{bucket}/some/prefix", AwsAccess(**access | changes))


@pytest.fixture(params=["directory", "s3", "versioned s3"])
def store(request, tmp_path):
    if request.param == "directory":
        return open_store(tmp_path / "objects")
    s3 = request.getfixturevalue("s3")
    return in_s3(s3, s3.bucket(versioned=request.param != "s3"))


def test_objects_are_read_whole_or_by_range(store):
    store.put("a/b", b"0123456789")
    assert store.get("a/b") == b"0123456789"
    ranges = [(2, 3), (8, None), (8, 5), (10, 1), (3, 0)]
    assert [store.get("a/b", *where) for where in ranges] == [b"234", b"89", b"89", b"", b""]
    with pytest.raises(NotFound):
        store.get("a/c")


def test_an_object_can_be_written_once(store):
    store.put("key", b"first", overwrite=False)
    with pytest.raises(AlreadyExists):
        store.put("key", b"second", overwrite=False)
    assert store.get("key") == b"first"
    assert store.remnants("") == 1


def test_a_purge_takes_all_under_its_prefix_and_nothing_beside_it(store):
    for key in ("a/1/x", "a/1/x", "a/1/y/z", "a/10/x"):
        store.put(key, b"data")
    assert [found.key for found in store.scan("a/1/")] == ["a/1/x", "a/1/y/z"]

    assert store.remnants("a/1/") == store.purge("a/1/") >= 2

    assert store.remnants("a/1/") == 0
    assert list(store.scan()) == [StoredObject("a/10/x", 4)]


@pytest.mark.parametrize("key", ["", "/etc/passwd", "../up", "a/../b", "a//b", "a\0", "a~b", "x" * 300])
def test_a_key_cannot_leave_the_store(tmp_path, key):
    with pytest.raises(InvalidArgument):
        open_store(tmp_path).put(key, b"data")


def test_a_write_that_a_crash_cut_short_is_hidden_and_purged(tmp_path):
    store = open_store(tmp_path)
    store.put("a/whole", b"data")
    (tmp_path / "a/half~0123").write_bytes(b"da")
    assert [found.key for found in store.scan("a/")] == ["a/whole"]
    assert store.purge("a/") == 2
    assert os.listdir(tmp_path / "a") == []


def test_a_store_that_is_not_there_does_not_pass_for_an_empty_one(tmp_path, s3):
    vanished = open_store(tmp_path / "objects")
    (tmp_path / "objects").rmdir()
    bucket = s3.bucket()
    for store in (
        vanished,
        in_s3(s3, "no-such-bucket"),
        in_s3(s3, bucket, secret_access_key="wrong"),
        in_s3(s3, bucket, endpoint=f"http://127.0.0.1:{free_port()}"),
    ):
        with pytest.raises(Unavailable):
            store.remnants("a/")


def test_a_locked_object_cannot_be_purged(s3, tmp_path):
    locking, until = in_s3(s3, s3.bucket(object_lock=True)), datetime.now(UTC) + timedelta(hours=1)
    locking.put("log/1", b"kept", retain_until=until)
    with pytest.raises(Unavailable, match="refused"):
        locking.purge("log/")
    assert locking.can_lock() and locking.get("log/1") == b"kept"

    for store in (open_store(tmp_path), in_s3(s3, s3.bucket())):
        assert not store.can_lock()
        with pytest.raises((InvalidArgument, Unavailable)):
            store.put("log/1", b"kept", retain_until=until)


def test_credentials_are_never_looked_for_unasked():
    with pytest.raises(InvalidArgument, match="No credentials"):
        open_store("s3://bucket", AwsAccess(endpoint="http://127.0.0.1:1"))


def test_plain_http_is_refused_off_loopback():
    access = AwsAccess(endpoint="http://192.0.2.1:9000", access_key_id="id", secret_access_key="secret")
    with pytest.raises(InvalidArgument, match="without TLS"):
        open_store("s3://bucket", access)
    assert open_store("s3://bucket", access.model_copy(update={"allow_plaintext": True})).kind == "s3"


def test_a_bucket_is_reached_over_tls_only_if_its_certificate_is_trusted(tmp_path):
    certificates = tmp_path / ".minio" / "certs"
    certificates.mkdir(parents=True)
    (certificates / "public.crt").write_text(own_certificate(tmp_path / "both.pem", "127.0.0.1"))
    (certificates / "private.key").write_text(
        (tmp_path / "both.pem").read_text().partition("-----BEGIN CERT")[0]
    )
    server = S3Server(tmp_path)
    access = AwsAccess(
        endpoint=f"https://127.0.0.1:{server.port}",
        access_key_id=server.access_key,
        secret_access_key=server.secret_key,
        ca_file=str(certificates / "public.crt"),
    )
    trust = ssl.create_default_context(cafile=access.ca_file)
    server._ready = lambda: (
        listening(server.port)
        and httpx.get(f"{access.endpoint}/minio/health/cluster", verify=trust).is_success
    )
    try:
        server.start()
        aws_client("s3", access).create_bucket(Bucket="bucket")
        open_store("s3://bucket", access).put("key", b"data")
        with pytest.raises(Unavailable, match="SSLError"):
            open_store("s3://bucket", access.model_copy(update={"ca_file": ""})).get("key")
    finally:
        server.stop()
