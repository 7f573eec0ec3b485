"""One suite for both object stores."""

import itertools
import os
import re
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from stockade_gateway.databases.certificate import own_certificate
from stockade_services import aws_credentials
from stockade_services.aws import aws_client
from stockade_services.errors import AlreadyExists, InvalidArgument, NotFound, Unavailable
from stockade_services.keys.root import KmsRootKey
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


@pytest.fixture
def over_tls(tmp_path):
    """How to reach `bucket` on a server that speaks TLS."""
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
        yield access
    finally:
        server.stop()


@contextmanager
def relay(endpoint, answer=lambda request: None, alter=lambda reply: reply):
    """An endpoint that passes bytes to the real one, unless it has an `answer` of its own."""
    scheme, _, port = endpoint.rpartition(":")

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                while ready := select.select([self.request, server], [], [], 30)[0]:
                    if not (data := ready[0].recv(1 << 16)):
                        return
                    if ready[0] is server:
                        self.request.sendall(alter(data))
                    elif own := answer(data):
                        self.request.sendall(own)
                    else:
                        server.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"{scheme}:{listener.server_address[1]}"
        finally:
            listener.shutdown()


def test_tls_needs_a_trusted_certificate_and_a_body_that_it_rejects_is_read_again(over_tls):
    data, large_reads, damaged = os.urandom(2 << 20), itertools.count(), []
    open_store("s3://bucket", over_tls).put("key", data)
    with pytest.raises(Unavailable, match="SSLError"):
        open_store("s3://bucket", over_tls.model_copy(update={"ca_file": ""})).get("key")

    def damage(reply):
        if len(reply) > 8192 and next(large_reads) % 8 == 7 and len(damaged) < most:
            damaged.append(reply)
            return reply[:4000] + bytes(byte ^ 1 for byte in reply[4000:4001]) + reply[4001:]
        return reply

    with relay(over_tls.endpoint, alter=damage) as endpoint:
        store, most = open_store("s3://bucket", over_tls.model_copy(update={"endpoint": endpoint})), 1
        assert store.get("key") == data and damaged
        most = 1000
        with pytest.raises(Unavailable):
            store.get("key")


@pytest.mark.parametrize("status", [501, 403])
def test_a_store_that_has_no_versions_is_purged_and_one_that_hides_them_is_not(s3, status):
    def refuse(request):
        if re.match(rb"\S+ \S*[?&](versions|versionId|uploads)\b", request):
            return b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status
        return None

    with relay(s3.endpoint, refuse) as endpoint:
        store = in_s3(s3, s3.bucket(), endpoint=endpoint)
        for key in ("a/1", "a/2", "b/1"):
            store.put(key, b"data")
        if status == 403:
            with pytest.raises(Unavailable):
                store.purge("a/")
            return
        store.drop_old_versions("a/1")
        assert store.remnants("a/") == store.purge("a/") == 2
        assert [found.key for found in store.scan()] == ["b/1"]


def test_only_the_old_versions_of_the_one_object_are_dropped(s3):
    store = in_s3(s3, s3.bucket(versioned=True))
    for key, data in itertools.product(("log1", "log10"), (b"old", b"older", b"new")):
        store.put(key, data)
    store.drop_old_versions("log1")
    assert (store.get("log1"), store.remnants("log1"), store.remnants("log10")) == (b"new", 4, 3)


def test_credentials_that_appear_or_change_later_are_used(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(aws_credentials, "LOOK_AGAIN_AFTER", timedelta(0))
    store = open_store(f"s3://{s3.bucket()}", AwsAccess(endpoint=s3.endpoint, ambient_credentials=True))
    for secret, refusal in (("expired", "NoCredentials"), (s3.secret_key, "Signature")):
        with pytest.raises(Unavailable, match=refusal):
            store.put("key", b"data")
        (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(
            f"[default]\naws_access_key_id = {s3.access_key}\naws_secret_access_key = {secret}\n"
        )
    store.put("key", b"data")


def test_the_region_is_the_keys_own_then_the_settings_then_the_environments(monkeypatch):
    def region(key="alias/root", **settings):
        access = AwsAccess(access_key_id="id", secret_access_key="secret", **settings)
        return KmsRootKey(key, access)._client.meta.region_name

    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert (region(), region(region="us-west-2")) == ("eu-west-1", "us-west-2")
    assert region("arn:aws-us-gov:kms:us-gov-west-1:111122223333:key/1") == "us-gov-west-1"
    assert region("arn:aws:kms:s3-us-west-2:111122223333:key/1") == "eu-west-1"
