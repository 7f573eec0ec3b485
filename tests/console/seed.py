"""The past and the present of the install that every test of the console reads."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

from stockade_auditd.evidence.filing import SETTLING, Filing
from stockade_services.events import Retention, new_event, system_caller
from tests.auditd.logbook import ORG, clock_at, event
from tests.evidence import story
from tests.gateway.inprocess.hosting import deployed, new_app, new_database
from tests.gateway.inprocess.images import add_finding
from tests.gateway.inprocess.rig import ok, until
from tests.gateway.inprocess.services import DESTROYED

MARKUP = '<img src=x onerror="document.title=1"><b>{{7*7}}</b>\'<td>'
LONG = "w" * 120
BUSY = "org_busy"
EMULATED = 1030
"""More exceptions than one assessment lists."""
_NOW = datetime.now(UTC)
THIS_MONTH = (_NOW - SETTLING).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
LAST_MONTH = (THIS_MONTH - story.DAY).replace(day=1)
LOST_DAY = story.NOON - 4 * story.DAY
"""A sandbox ran on it whose creation the log does not have."""


async def write_the_past(home):
    day = story.good_day()
    claim = {"encrypted": True, "by": "the data centre", "date": f"{story.INSTALLED:%Y-%m-%d}", "how": "LUKS"}
    story.change(day["host"], disk_encryption={"status": "attested", "attestation": claim})
    story.change(day["exec"], process_id="proc_1")
    orphan = event("sandbox.metrics", "sbx0", at=LOST_DAY, retention=Retention.METRICS)
    emulated = [story.execution(f"sbx{n:020}", BUSY)["created"] for n in range(EMULATED)]
    for created in emulated:
        created.isolation.boundary = "qemu-emulated"
        story.change(created, persistent=True, expires_at=None)
    async with story.open_install(home, since=LAST_MONTH) as logbook:
        await logbook.live(
            event("key.created", "key_0", kind="api_key", at=LAST_MONTH), orphan, *day.values()
        )
        await Filing(logbook.auditd, logbook.evidence).file_due()
        with clock_at(story.NOON):
            await logbook.add(*emulated)


async def org_called(install, org_id, **limits):
    with patch("stockade_gateway.identity.orgs.new_id", lambda _: org_id):
        made = ok(await install.operator.post("/v1/orgs", json={"name": org_id[4:], **limits}))
    org = install.caller(ok(await install.caller(made["api_key"]).post("/v1/keys/claim", json={}))["api_key"])
    org.id, org.key = made["id"], org.headers["X-API-Key"]
    return org


def denial(sandbox, destination, rule="no-entry", policy="ci", port=443, protocol="tcp", count=1):
    mode = "deny-all" if policy == "deny-all" else "allow-list"
    facts = {"destination": destination, "address": None, "port": port, "protocol": protocol, "rule": rule}
    facts |= {"policy": policy, "policy_version": 1, "mode": mode, "count": count}
    return event(
        "egress.denied", sandbox, status="denied", reason=rule, details=facts, retention=Retention.EGRESS
    )


def command(sandbox, number, exit_code):
    facts = {"process_id": f"proc_{number}", "kind": "command"}
    ended = event("sandbox.exec", sandbox, details=facts | {"duration_ms": 40 + 731 * number})
    ended.outcome.exit_code = exit_code
    return event("sandbox.exec_started", sandbox, status="started", details=facts), ended


def reading(sandbox, minute):
    counters = ("disk_bytes", "disk_read_bytes", "disk_written_bytes", "network_sent_bytes")
    facts = dict.fromkeys((*counters, "network_received_bytes"), minute * minute << 20)
    facts |= {"cpu_ms": 4000 * minute * minute, "memory_bytes": (90 + 20 * minute) << 20}
    return event(
        "sandbox.metrics",
        sandbox,
        at=_NOW + timedelta(minutes=minute - 6),
        details=facts,
        retention=Retention.METRICS,
    )


async def fill(install):
    acme = await org_called(install, ORG, max_sandboxes=12, max_vcpus=16, allow_persistent=True)
    ok(await acme.put("/v1/egress/policies/ci", json={"allow": ["pypi.example"], "reason": "Packages"}))
    old = [await _ended(acme, metadata={"job": str(n), "team": "batch"}) for n in range(52)]
    for n, sandbox in enumerate(old):
        began = _NOW - timedelta(hours=n * n % 150 + 14)
        await install.sql(
            "UPDATE sandboxes SET created_at = :began, ended_at = :ended WHERE id = :id",
            id=sandbox,
            began=f"{began:%Y-%m-%d %H:%M:%S.%f}",
            ended=f"{began + timedelta(hours=n % 13, minutes=3):%Y-%m-%d %H:%M:%S.%f}",
        )
    made = SimpleNamespace(
        acme=acme, busy=await org_called(install, BUSY), empty=await org_called(install, "org_empty")
    )
    key = ok(await acme.post("/v1/keys", json={"name": "Nightly CI", "scopes": ["sandboxes"]}))
    made.runner_key, runner = key["api_key"], install.caller(key["api_key"])
    made.ended = await _ended(runner, metadata={"team": "search", "job": "index"}, egress="ci")
    made.crashed = await runner.sandbox(metadata={"team": "search", "note": MARKUP, "long": LONG})
    host = next(host for host in install.hosts.values() if made.crashed in host.sandboxes)
    host.update(made.crashed, state=DESTROYED, end_reason="crashed")
    await until(lambda: install.sql("SELECT id FROM sandboxes WHERE end_reason = 'crashed'"), "the crash")
    made.living = await runner.sandbox(metadata={"team": "search"}, ttl_seconds=3600)

    await deployed(acme, await new_app(acme))
    path = await new_database(install, acme, label="orders")
    made.database = path.rpartition("/")[2]
    ok(await acme.post(f"{path}/grants", json={"sandbox_id": made.living}))
    made.password = ok(await acme.get(path))["password"]
    ((made.generation,),) = await install.sql("SELECT id FROM generations WHERE template = 'base'")
    findings = [await add_finding(install, made.generation) for _ in range(51)]
    await install.sql(
        "UPDATE findings SET severity = 'critical', advisory = 'T-2', package = 'openssl',"
        " summary = :summary, fixed_version = '3.1' WHERE id = :id",
        id=findings[0],
        summary=MARKUP,
    )
    await install.sql(
        "INSERT INTO jobs (kind, arguments, org_id, created_at, due_at, failures, error) VALUES"
        " ('store_volume', '{\"volume_id\":\"vol1\"}', :org, CURRENT_TIMESTAMP, '2999-01-01 00:00:00', 7,"
        " 'store_unavailable')",
        org=ORG,
    )
    hostd, about = system_caller("hostd"), ("host", "host-001")
    report = {"version": "9.8.7", "host_kernel": "6.12.4", "clock_synchronized": True}
    commands = [command(made.ended, n, 137 if n == 21 else 0) for n in range(22)]
    await install.deliver(
        *(start for start, _ in commands),
        *(end for _, end in commands),
        command(made.living, 30, 0)[0],
        *(reading(made.ended, minute) for minute in range(6)),
        denial(made.ended, "oldest.example"),
        *(denial(old[0], f"cdn{n % 7}.example", count=n + 1) for n in range(110)),
        denial(made.ended, "10.4.0.9", "fixed:private-range", port=5432),
        denial(made.ended, "pool.example", "fixed:mining-port", port=3333),
        denial(made.crashed, MARKUP + LONG, "deny-all", "deny-all", None, "dns"),
        denial(made.ended, "files.example", count=12),
        denial(made.living, "api.example", "deny-all", "deny-all", None, "dns", 3),
        new_event("host.checked", hostd, action="host.report", resource=about, details=report),
        new_event("alert.raised", hostd, action="alert.raise", resource=about, reason="firewall_drift"),
    )
    return made


async def _ended(org, **fields):
    sandbox = await org.sandbox(**fields)
    ok(await org.delete(f"/v1/sandboxes/{sandbox}"))
    return sandbox
