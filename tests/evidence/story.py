"""A day on which every control holds, as events that a test can then break."""

import io
import json
import zipfile
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from stockade_auditd.configuration import record_configuration
from stockade_auditd.evidence.evidence import Evidence
from stockade_auditd.evidence.settings import EvidenceSettings
from stockade_evidence.controls.thresholds import Thresholds
from stockade_evidence.entry import PLATFORM_LOG
from stockade_protos.audit.v1.ingest_pb2 import Image, Isolation
from stockade_services.events import new_event
from tests.auditd.logbook import ORG, caller, clock_at, event, open_logbook

NOON = (datetime.now(UTC) - timedelta(days=3)).replace(hour=12, minute=0, second=0, microsecond=0)
DAY = timedelta(days=1)
START, END = NOON - DAY / 2, NOON + 2 * DAY
INSTALLED = NOON - 11 * DAY


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def platform(name, resource, when=NOON - 10 * DAY, **details):
    return event(name, resource, org="", kind=name.partition(".")[0], at=when, details=details)


def on_sandbox(name, seconds, sandbox="sbx1", *, org=ORG, reason="", **details):
    made = event(name, sandbox, org=org, at=at(seconds), reason=reason, details=details)
    made.host = "host1"
    made.image.CopyFrom(Image(template="base", generation="gen1"))
    made.isolation.CopyFrom(
        Isolation(
            boundary="firecracker-microvm",
            guest_kernel="6.1",
            network="dedicated-netns",
            egress_policy="deny-all",
        )
    )
    if name == "sandbox.destroyed":
        made.data_disposition = "guest_memory_and_disk_reclaimed"
    return made


def execution(sandbox="sbx1", org=ORG):
    return {
        "created": on_sandbox("sandbox.created", 0, sandbox, org=org, expires_at=at(300).isoformat()),
        "ready": on_sandbox("sandbox.ready", 1, sandbox, org=org, clock_offset_ms=12),
        "exec": on_sandbox("sandbox.exec_started", 2, sandbox, org=org),
        "destroyed": on_sandbox("sandbox.destroyed", 200, sandbox, org=org, reason="client_kill"),
        "receipt": on_sandbox("deletion.completed", 201, sandbox, org=org, requested_at=at(200).isoformat()),
    }


def scan(when, **details):
    facts = {"kernels": ["6.1"], "result": "clean", "findings": [], "database_at": (when - DAY).isoformat()}
    return platform("template.scanned", "gen1", when, **facts | details)


def good_day():
    return {
        "host": platform(
            "host.started", "host1", disk_encryption={"status": "encrypted"}, clock_synchronized=True
        ),
        "gateway": platform("gateway.configured", "gateway", bind="0.0.0.0", tls=True),
        "storage": platform("storage.configured", "store", tls=True, cipher="AES-256-GCM"),
        "registered": platform(
            "template.registered", "gen1", template="base", built_at=(NOON - 10 * DAY).isoformat()
        ),
        "approved": platform("template.approved", "gen1", NOON - 9 * DAY),
        "scan": scan(NOON - DAY),
        "key": event(
            "key.created", "key_1", kind="api_key", at=NOON - DAY, details={"scopes": ["sandboxes"]}
        ),
        **execution(),
        "snapshot": event("snapshot.created", "snap1", kind="snapshot", at=at(5), details={"sealed": True}),
    }


def change(made, **details):
    made.details_json = json.dumps(json.loads(made.details_json or "{}") | details)


@asynccontextmanager
async def open_install(home, since=INSTALLED, thresholds=None, **settings):
    """auditd as started at `since`. Give it the story with `live`, or all of it arrives late."""
    async with AsyncExitStack() as stack:
        with clock_at(since), dated(since, "signing"), dated(since, "configuration"):
            logbook = await stack.enter_async_context(open_logbook(home, **settings))
            await record_configuration(logbook.auditd, Thresholds(**thresholds or {}))
        logbook.evidence = Evidence(logbook.auditd, EvidenceSettings.load(logbook.auditd.settings.home))
        yield logbook


def dated(when, module):
    def make(*args, **kwargs):
        made = new_event(*args, **kwargs)
        made.occurred_at.FromDatetime(when)
        return made

    return patch(f"stockade_auditd.{module}.new_event", make)


def reader(log):
    return caller("", "operator") if log == PLATFORM_LOG else caller(log)


async def assessment(logbook, start=START, end=END, log=ORG):
    async with logbook.evidence.assessment(reader(log), start, end) as path:
        return json.loads(path.read_bytes())


async def results(logbook, start=START, end=END, log=ORG):
    return {control["id"]: control for control in (await assessment(logbook, start, end, log))["controls"]}


async def make_pack(logbook, directory, start=START, end=END, log=ORG, **sample):
    async with logbook.evidence.pack(reader(log), start, end, **sample) as path:
        return unpacked(path.read_bytes(), directory)


def unpacked(archive, directory):
    zipfile.ZipFile(io.BytesIO(archive)).extractall(directory)
    return directory
