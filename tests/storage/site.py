"""An install with the means to look at its storage from outside: objects, caches and wrapped keys."""

import os
import sqlite3
import subprocess
from contextlib import closing

from stockade_gateway.keys.keyring import unwrap_data_key
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.keys import FileRootKey
from tests.harness.programs import eventually
from tests.harness.snapshotd import store_stub


class Site:
    """An embedded install: SQLite, a directory and a root key file."""

    def __init__(self, stack):
        self.stack = stack
        self.store = store_stub(stack.home)
        self.directory = stack.home.state("snapshotd") / "objects"

    def objects(self, naming=""):
        """Each object whose key holds this text."""
        paths = (path for path in self.directory.rglob("*") if naming in str(path) and path.is_file())
        return {str(path.relative_to(self.directory)): path.read_bytes() for path in paths}

    def versions(self, naming):
        return list(self.objects(naming))

    def put(self, key, data):
        (self.directory / key).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / key).write_bytes(data)

    def remove(self, key):
        (self.directory / key).unlink()

    def cached(self, naming):
        cache = self.stack.home.state("snapshotd") / "cache"
        return [name for folder, _, names in os.walk(cache) if naming in folder for name in names]

    def drop_cache(self):
        def dropped():
            self.store.DropCache(store_pb2.DropCacheRequest(), wait_for_ready=True, timeout=60)
            return all(served.holders for served in self.store.Status(store_pb2.StatusRequest()).served)

        eventually(dropped, "the page server to let go")

    def wrapped(self, table, **where):
        condition = " AND ".join(f"{name} = '{value}'" for name, value in where.items())
        return self._blobs(f"FROM {table} WHERE wrapped IS NOT NULL AND {condition}")

    def access(self, org_id, snapshot_id):
        """A snapshot's key, unwrapped as anyone with the database and the root key could."""
        (org_key,) = self.wrapped("org_keys", org_id=org_id)
        (data_key,) = self.wrapped("data_keys", org_id=org_id, owner_id=snapshot_id)
        key = unwrap_data_key(self._root().unwrap(org_key, org_id), data_key, org_id, snapshot_id)
        ref = store_pb2.Ref(kind=store_pb2.KIND_SNAPSHOT, org_id=org_id, id=snapshot_id)
        return store_pb2.Access(ref=ref, key=key)

    def _root(self):
        return FileRootKey(self.stack.home.state("gateway") / "root.key")

    def _blobs(self, rest):
        with closing(
            sqlite3.connect(self.stack.home.state("gateway") / "gateway.db", timeout=60)
        ) as database:
            return [row[0] for row in database.execute(f"SELECT wrapped {rest}")]


class CloudSite(Site):
    """PostgreSQL, a versioned S3 bucket and a KMS root key."""

    def __init__(self, stack, s3, bucket, relay, root, psql):
        super().__init__(stack)
        self.s3, self.relay = s3, relay
        self._client, self._bucket, self._kms_root, self._psql = s3.client(), bucket, root, psql

    def _listed(self, naming, kinds):
        pages = self._client.get_paginator("list_object_versions").paginate(Bucket=self._bucket)
        return [
            item for page in pages for kind in kinds for item in page.get(kind, []) if naming in item["Key"]
        ]

    def objects(self, naming=""):
        return {
            item["Key"].removeprefix("objects/"): self._client.get_object(
                Bucket=self._bucket, Key=item["Key"]
            )["Body"].read()
            for item in self._listed(naming, ["Versions"])
            if item["IsLatest"]
        }

    def versions(self, naming):
        return [item["Key"] for item in self._listed(naming, ["Versions", "DeleteMarkers"])]

    def put(self, key, data):
        self._client.put_object(Bucket=self._bucket, Key=f"objects/{key}", Body=data)

    def remove(self, key):
        self._client.delete_object(Bucket=self._bucket, Key=f"objects/{key}")

    def _root(self):
        return self._kms_root

    def sql(self, statement):
        """Run it in the gateway's own database."""
        return subprocess.run(
            [*self._psql, "-Atc", statement], check=True, capture_output=True, text=True
        ).stdout

    def _blobs(self, rest):
        return [bytes.fromhex(line) for line in self.sql(f"SELECT encode(wrapped, 'hex') {rest}").split()]
