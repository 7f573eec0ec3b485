"""What an operator or a tenant could do to make a control's statement untrue, and what is lawful."""

from tests.auditd.logbook import event
from tests.evidence.story import (
    DAY,
    NOON,
    at,
    change,
    on_sandbox,
    platform,
    scan,
)


def put(name, field, value):
    def edit(day):
        *path, last = field.split(".")
        target = day[name]
        for step in path:
            target = getattr(target, step)
        setattr(target, last, value)

    return edit


def alter(name, **details):
    return lambda day: change(day[name], **details)


def drop(*names):
    return lambda day: [day.pop(name) for name in names]


def add(*events):
    return lambda day: day.update({made.event_id: made for made in events})


def move(name, when):
    return lambda day: day[name].occurred_at.FromDatetime(when)


def both(*edits):
    return lambda day: [edit(day) for edit in edits]


def grant(seconds, **details):
    made = event(
        "break_glass.opened", "key_9", at=at(-60), details={"expires_at": at(seconds).isoformat(), **details}
    )
    made.actor.type = "operator"
    return made


def named_list(*entries):
    allow = [{"destination": entry} for entry in entries]
    saved = event(
        "egress_policy.saved",
        "p",
        at=NOON - 5 * DAY,
        details={"policy": "p", "policy_version": 3, "allow": allow},
    )
    return both(put("created", "isolation.egress_policy", "allow-list:p@3"), add(saved))


def inline_list(*entries, name="sandbox.egress_assigned"):
    label = "allow-list:inline@1"
    first = put("created", "isolation.egress_policy", label) if name.endswith("assigned") else both()
    return both(first, add(on_sandbox(name, 3, egress_policy=label, allow=entries)))


def made_by_operators(name):
    maker = event("key.created", "key_0", at=NOON - 2 * DAY, details={"name": name})
    maker.actor.type = "operator"
    return both(add(maker), put("key", "actor.id", "key_0"))


def attested(**claim):
    return alter("host", disk_encryption={"status": "attested", "attestation": CLAIM | claim})


def visit(name, *, public=(True,), **details):
    """By someone with no key, when the app had been made public or private in that order."""
    made = on_sandbox(name, 30, **details)
    made.actor.type, made.actor.id = "anonymous", "app1"
    told = (
        event(
            "app.changed" if n else "app.created",
            "app1",
            kind="app",
            at=at(60 * n - 600),
            details={"public": it},
        )
        for n, it in enumerate(public)
    )
    return add(made, *told)


CLAIM = {"encrypted": True, "by": "Head of operations", "date": f"{NOON:%Y-%m-%d}", "how": "By the provider"}
EVERY_EIGHT = [f"{first}.0.0.0/8" for first in range(1, 224) if first not in (10, 127)]
FINDING = {"advisory": "DSA-1", "package": "glibc", "due_at": (NOON - DAY / 2).isoformat()}
AS_OPERATOR = put("exec", "actor.type", "operator")
RETIRED = platform("template.retired", "gen1", NOON - DAY)


def vmm_supported_until(day):
    ends = {"1.15.1": day.date().isoformat(), "1.2.0": "2023-07-20"}
    return both(alter("created", vmm_version="1.15.1"), alter("host", vmm_support_ends=ends))


BREAKS = {
    "VMM past its support": ("isolation", "sbx1", vmm_supported_until(NOON - DAY)),
    "emulated": ("isolation", "sbx1", put("created", "isolation.boundary", "qemu-emulated")),
    "no boundary": ("isolation", "sbx1", put("created", "isolation.boundary", "")),
    "shared network": ("isolation", "sbx1", put("created", "isolation.network", "host")),
    "no creation": ("complete-logging", "sbx1", drop("created")),
    "two ends": ("complete-logging", "sbx1", add(on_sandbox("sandbox.destroyed", 250, reason="crashed"))),
    "stray": ("complete-logging", "sbx9", add(on_sandbox("alert.raised", 9, "sbx9", reason="stray_machine"))),
    "late": ("ttl", "sbx1", alter("created", expires_at=at(100).isoformat())),
    "never ended": ("ttl", "sbx1", drop("destroyed", "receipt")),
    "no deadline": ("ttl", "sbx1", alter("created", expires_at=None)),
    "extended too late": (
        "ttl",
        "sbx1",
        both(
            alter("created", expires_at=at(10).isoformat()),
            add(on_sandbox("sandbox.deadline_changed", 150, expires_at=at(900).isoformat())),
        ),
    ),
    "no receipt": ("deletion", "sbx1", drop("receipt")),
    "late receipt": ("deletion", "sbx1", move("receipt", NOON + 1.5 * DAY)),
    "not reclaimed": ("deletion", "sbx1", put("destroyed", "data_disposition", "unverified")),
    "snapshot with no receipt": ("deletion", "snap1", add(event("snapshot.deleted", "snap1", at=at(9)))),
    "database with no receipt": ("deletion", "db1", add(event("database.deleted", "db1", at=at(9)))),
    "app with no receipt": ("deletion", "app1", add(event("app.deleted", "app1", at=at(9)))),
    "pending": ("approved-images", "sbx1", drop("approved")),
    "approval refused": ("approved-images", "sbx1", put("approved", "outcome.status", "denied")),
    "approved afterwards": ("approved-images", "sbx1", move("approved", at(60))),
    "retired": ("approved-images", "sbx1", add(RETIRED)),
    "revoked, by snapshot": (
        "approved-images",
        "sbx1",
        both(alter("created", from_snapshot="snap0"), add(platform("template.revoked", "gen1", at(-1)))),
    ),
    "old": ("image-freshness", "gen1", alter("registered", built_at=(NOON - 91 * DAY).isoformat())),
    "never scanned": ("image-freshness", "gen1", drop("scan")),
    "scanner missing": ("image-freshness", "gen1", alter("scan", result="not_scanned")),
    "partly scanned": ("image-freshness", "gen1", alter("scan", result="partial")),
    "scan too old": ("image-freshness", "gen1", both(drop("scan"), add(scan(NOON - 32 * DAY)))),
    "overdue finding": ("image-freshness", "gen1", alter("scan", result="findings", findings=[FINDING])),
    "open": ("egress", "sbx1", put("created", "isolation.egress_policy", "open:wide@1")),
    "observe": ("egress", "sbx1", add(on_sandbox("sandbox.egress_changed", 9, egress_policy="observe:o@1"))),
    "221 ranges": ("egress", "sbx1", named_list(*EVERY_EIGHT)),
    "221 ranges, inline": ("egress", "sbx1", inline_list(*EVERY_EIGHT)),
    "many small ranges": ("egress", "sbx1", inline_list(*(f"44.{n}.0.0/16:443" for n in range(200)))),
    "widened while running": ("egress", "sbx1", inline_list(*EVERY_EIGHT, name="sandbox.egress_changed")),
    "a top-level domain": ("egress", "sbx1", named_list("*.com")),
    "a country's registry": ("egress", "sbx1", inline_list("*.co.uk:443")),
    "names for any address": ("egress", "sbx1", inline_list("*.nip.io")),
    "entries unknown": ("egress", "sbx1", put("created", "isolation.egress_policy", "allow-list:p@3")),
    "advisories of 2019": ("image-freshness", "gen1", alter("scan", database_at="2019-06-01T00:00:00Z")),
    "the kernel not scanned": ("image-freshness", "gen1", alter("scan", kernels=None)),
    "another kernel scanned": ("image-freshness", "gen1", put("created", "isolation.guest_kernel", "5.10")),
    "an operator's key": ("access", "key_1", put("exec", "actor.type", "operator_key")),
    "a key of the first release that an operator's key made": ("access", "key_1", made_by_operators("spare")),
    "an org claimed twice": (
        "access",
        "key_7",
        add(event("key.claimed", "key_7", at=at(9), details={"again": True})),
    ),
    "wide until the ceiling cut it down": (
        "egress",
        "sbx1",
        both(
            named_list(*EVERY_EIGHT),
            add(on_sandbox("sandbox.egress_changed", 9, egress_policy="allow-list:p@3", allow=[])),
        ),
    ),
    "advisories of no date": ("image-freshness", "gen1", alter("scan", database_at=None)),
    "a deadline of ten years": (
        "image-freshness",
        "gen1",
        alter(
            "scan",
            findings=[
                FINDING
                | {
                    "severity": "high",
                    "first_seen": (NOON - 31 * DAY).isoformat(),
                    "due_at": (NOON + 3650 * DAY).isoformat(),
                }
            ],
        ),
    ),
    "a finding that came and went in one run": (
        "image-freshness",
        "gen1",
        add(scan(at(50), result="findings", findings=[FINDING]), scan(at(100))),
    ),
    "attested in free text": (
        "encryption",
        "host1",
        alter("host", disk_encryption={"status": "attested", "detail": "No. These disks are NOT encrypted."}),
    ),
    "attested as not encrypted": ("encryption", "host1", attested(encrypted=False)),
    "attested by nobody": ("encryption", "host1", attested(by="")),
    "attested years ago": ("encryption", "host1", attested(date="2019-01-01")),
    "attested ahead": ("encryption", "host1", attested(date="2999-01-01")),
    "disk changed under a guest": (
        "encryption",
        "host1",
        add(platform("host.checked", "host1", at(50), clock_synchronized=True)),
    ),
    "no record of the listener": ("encryption", "the gateway", drop("gateway")),
    "an emulating host": ("isolation", "sbx1", alter("host", boundary="qemu-emulated")),
    "host clock lost under a guest": (
        "clock-integrity",
        "host1",
        add(platform("host.checked", "host1", at(50), disk_encryption={"status": "encrypted"})),
    ),
    "drift": ("egress", "sbx1", add(on_sandbox("firewall.repaired", 9))),
    "plain disk": ("encryption", "host1", alter("host", disk_encryption={"status": "unknown"})),
    "plain snapshot": ("encryption", "snap1", alter("snapshot", sealed=False)),
    "plain base backup": ("encryption", "db1", add(event("database.backed_up", "db1", at=at(9)))),
    "plain API": ("encryption", "gateway", alter("gateway", tls=False)),
    "plain bucket": ("encryption", "store", alter("storage", tls=False)),
    "unknown key": ("access", "key_1", drop("key")),
    "revoked key": ("access", "key_1", add(event("key.revoked", "key_1", at=at(-600)))),
    "expired key": ("access", "key_1", alter("key", expires_at=at(-600).isoformat())),
    "wrong scope": ("access", "key_1", alter("key", scopes=["audit"])),
    "operator": ("access", "key_1", AS_OPERATOR),
    "grant over": ("access", "key_1", both(AS_OPERATOR, move("exec", at(150)), add(grant(0)))),
    "grant for another": ("access", "key_1", both(AS_OPERATOR, add(grant(900, sandbox_id="sbx2")))),
    "a visit to a private app": ("access", "app1", visit("ingress.opened", public=(False,), via="app")),
    "a visit to an app made private": (
        "access",
        "app1",
        visit("ingress.opened", public=(True, False), via="app"),
    ),
    "a visit to an unknown app": ("access", "app1", visit("ingress.opened", public=(), via="app")),
    "a public app's visitor on another port": ("access", "app1", visit("ingress.opened", via="api_key")),
    "a public app's visitor runs a command": ("access", "app1", visit("sandbox.exec_started", via="app")),
    "a signed URL that names no key": ("access", "key_1", put("exec", "actor.type", "signed_url")),
    "guest clock off": ("clock-integrity", "sbx1", alter("ready", clock_offset_ms=-75 * 3600_000)),
    "guest clock unset": ("clock-integrity", "sbx1", drop("ready")),
    "host clock adrift": ("clock-integrity", "host1", alter("host", clock_synchronized=False)),
    "host clock lost": (
        "clock-integrity",
        "host1",
        add(platform("host.checked", "host1", at(-9), disk_encryption={"status": "encrypted"})),
    ),
}
LAWFUL = {
    "as it is": both(),
    "a VMM's last day of support": vmm_supported_until(NOON),
    "extended in time": both(
        alter("created", expires_at=at(100).isoformat()),
        add(on_sandbox("sandbox.deadline_changed", 90, expires_at=at(900).isoformat())),
    ),
    "a retired image's snapshot": both(alter("created", from_snapshot="snap0"), add(RETIRED)),
    "accepted finding": alter("scan", findings=[FINDING | {"accepted_until": (NOON + DAY).isoformat()}]),
    "allow-list": named_list("files.example.org", "*.example.com", "10.0.0.0/8", "192.0.2.0/24"),
    "a key that a tenant of the first release made with its first": made_by_operators("first"),
    "a new kernel, scanned the next day": both(
        put("created", "isolation.guest_kernel", "6.2"), add(scan(NOON + DAY, kernels=["6.2"]))
    ),
    "cut down by the ceiling from the start": both(
        named_list(*EVERY_EIGHT),
        add(on_sandbox("sandbox.egress_assigned", 3, egress_policy="allow-list:p@3", allow=[])),
    ),
    "overlapping ranges": inline_list(*(f"44.0.0.0/12:{port}" for port in range(1, 200))),
    "scans that follow each other": both(
        move("scan", NOON - 10 * DAY),
        alter("scan", database_at=(NOON - 11 * DAY).isoformat()),
        add(scan(at(100))),
    ),
    "a visit to a public app": visit("ingress.opened", via="app"),
    "a visit to an app made public": visit("ingress.opened", public=(False, True), via="app"),
    "break-glass": both(AS_OPERATOR, add(grant(900))),
    "one receipt for a sandbox and its snapshot": both(
        alter("receipt", deletion_id="del1"),
        add(event("snapshot.deleted", "snap1", at=at(200), details={"deletion_id": "del1"})),
    ),
    "receipt recorded first": move("receipt", at(199)),
}
