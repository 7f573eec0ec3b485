"""Runs under the first release's own code. It writes a home, and later drives that home with its SDK."""

import json
import sys
from pathlib import Path

import stockade
from stockade import AuthenticationFailed, Client
from stockade_deploy.daemon import DAEMONS
from stockade_deploy.install import Install


def write(home):
    install = Install(home)
    install.up(port=0)
    client = Client(install.access.url, install.access.api_key, timeout=900)
    client.volumes.create("data", size_mb=16)
    client.secrets.set("token", "hunter2", host="api.example.com", header="Authorization")
    running, asleep = (
        client.sandboxes.create(ttl_seconds=3600, egress={"allow": ["example.com"]}) for _ in "ab"
    )
    client.volumes.attach("data", asleep.id, mount_path="/data")
    asleep.files.write("/data/state", "on the volume")
    client.volumes.detach("data", asleep.id)
    for sandbox in (running, asleep):
        sandbox.files.write("/tmp/state", sandbox.id)
    kept, doomed = running.snapshot(), running.snapshot()
    asleep.hibernate()
    key, older = client.keys.create("revoked"), client.keys.create("older")

    client.evidence.pack(Path(home, "first-pack"))

    # The deletion cannot finish without snapshotd, and neither event can leave without auditd.
    install.stop("snapshotd")
    install.stop("auditd")
    client.snapshots.delete(doomed.id)
    client.keys.revoke(key.id)
    (receipt,) = client.deletions.list(resource=doomed.id)
    assert receipt.status == "pending"
    for name in DAEMONS:
        install.stop(name)
    made = {
        "running": running,
        "asleep": asleep,
        "kept": kept,
        "doomed": doomed,
        "key": key,
        "receipt": receipt,
    }
    return {name: thing.id for name, thing in made.items()} | {"token": key.api_key, "older": older.api_key}


def drive(home, made):
    access = Install(home).access
    client = Client(access.url, access.api_key, timeout=900)
    try:
        Client(access.url, made["token"]).sandboxes.list()
        revoked = False
    except AuthenticationFailed:
        revoked = True
    running, asleep = (client.sandboxes.get(made[name]) for name in ("running", "asleep"))
    copy = client.sandboxes.create(from_snapshot=made["kept"])
    client.volumes.attach("data", copy.id, mount_path="/data")
    with Client(access.url, made["older"], timeout=900).sandboxes.create(
        egress={"secrets": ["token"]}
    ) as fresh:
        injected = fresh.egress.get().secrets
        fresh.files.write("job.py", "print(6 * 7)")
        answer = fresh.exec("python job.py").check().stdout
    found = {
        "revoked": revoked,
        "states": [one.exec("cat /tmp/state").stdout for one in (running, asleep, copy)],
        "volume": copy.files.read_text("/data/state"),
        "answer": answer,
        "snapshots": [one.id for one in client.snapshots.list()],
        "secrets": [one.name for one in client.secrets.list()],
        "injected": injected,
        "receipt": client.deletions.wait(made["receipt"]).status,
        "traced": bool(client.audit.trace(fresh.id)["summary"]),
    }
    for one in (running, asleep, copy):
        one.delete()
    return found


if __name__ == "__main__":
    step, *arguments = json.load(sys.stdin)
    print(json.dumps({"code": stockade.__file__, "result": globals()[step](*arguments)}))
