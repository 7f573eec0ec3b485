"""A home that the first release wrote opens whole, and that release's SDK drives it."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from stockade_guest.images import official_image
from stockade_guest.images.kernel import kernel_parts
from stockade_guest.images.programs import silent
from tests.harness import sealed_network
from tests.harness.images import offering
from tests.harness.programs import PATIENCE
from tests.harness.stack import Stack

FIRST_RELEASE = "2ddb45e"
HERE = Path(__file__).parent


@pytest.fixture
def first_release():
    """Its source, from this repository's history."""
    with tempfile.TemporaryDirectory(prefix="stockade-first-release-") as directory:
        archive = subprocess.run(
            ["git", "-C", HERE.parents[1], "archive", FIRST_RELEASE], capture_output=True
        )
        assert archive.returncode == 0, "This test needs the whole history: git fetch --unshallow"
        subprocess.run(["tar", "-xC", directory], input=archive.stdout, check=True)
        os.chmod(directory, 0o755)
        yield Path(directory)


def lend_to_the_first_release(cache):
    """It knows the kernel and `base` by other names, and cannot fetch them in the sealed network."""
    for name, entry in {
        "kernel.a80171aa76e99401": kernel_parts(silent),
        "image-base.74eafeed503ee0be": official_image("base").rootfs.parent,
    }.items():
        (link := Path(cache, "v1", name)).unlink(missing_ok=True)
        link.symlink_to(entry)


def under(source, environment, *call):
    packages = os.pathsep.join(
        str(path) for path in source.iterdir() if any(path.glob("stockade*/__init__.py"))
    )
    done = subprocess.run(
        [sys.executable, "-P", HERE / "first_release.py"],
        input=json.dumps(call),
        env={**os.environ, **environment, "PYTHONPATH": packages},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout.splitlines()[-1])
    assert answer["code"].startswith(str(source))
    return answer["result"]


@pytest.mark.timeout(600 * PATIENCE)
def test_a_home_with_waiting_events_and_a_pending_deletion_is_upgraded(first_release, tmp_path):
    sealed_network.require()
    home = tempfile.mkdtemp(prefix="stockade-test-")
    with offering(("base",)) as images:
        lend_to_the_first_release(images["STOCKADE_IMAGE_CACHE"])
        stack = Stack(home, environment=images)
        try:
            made = under(first_release, images, "write", home)
            outbox = stack.home.state("gateway") / "outbox.db"
            with closing(sqlite3.connect(outbox)) as old:
                assert old.execute(
                    "SELECT 1 FROM waiting WHERE instr(entry, CAST('key.revoked' AS BLOB))"
                ).fetchall()

            stack.up(port=0)
            assert not outbox.exists()
            assert under(first_release, images, "drive", home, made) == {
                "revoked": True,
                "states": [made["running"], made["asleep"], made["running"]],
                "volume": "on the volume",
                "answer": "42\n",
                "snapshots": [made["kept"]],
                "secrets": ["token"],
                "injected": ["token"],
                "receipt": "complete",
                "traced": True,
            }
            assert len(stack.events(event="key.revoked", resource=made["key"])) == 1
            granted = [event["details"]["grantee_name"] for event in stack.events(event="grant.added")]
            assert len(granted) == 2 and "older" in granted and "revoked" not in granted
            told = [event["event"] for event in stack.events(resource=made["doomed"])]
            assert sorted(told) == [
                "deletion.completed",
                "deletion.requested",
                "snapshot.created",
                "snapshot.deleted",
            ]
            for command in (("export", "--out", tmp_path / "log"), ("verify", tmp_path / "log")):
                done = stack.cli("audit", *command)
                assert done.returncode == 0, done.stdout + done.stderr
            done = stack.cli("audit", "verify", Path(home, "first-pack"))
            assert (done.returncode, "Signed, and NOT RECOMPUTED" in done.stdout) == (0, True), done.stdout
        finally:
            stack.down()
            shutil.rmtree(home)
