"""Stand-ins for auditd, snapshotd and hostd that keep their contracts and run nothing."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from stockade_evidence.sequences import Sequences
from stockade_guest.images import boot_artifacts
from stockade_guest.images.manifest import Manifest
from stockade_protos.audit.v1 import ingest_pb2, log_pb2
from stockade_protos.host.v1 import guest_pb2, host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_services.errors import Conflict, NotFound, Unavailable
from stockade_services.events import new_event
from tests.gateway.inprocess.channel import Service

RUNNING, PAUSED = host_pb2.SANDBOX_STATE_RUNNING, host_pb2.SANDBOX_STATE_PAUSED
HIBERNATED, DESTROYED = host_pb2.SANDBOX_STATE_HIBERNATED, host_pb2.SANDBOX_STATE_DESTROYED
_STATUSES = {"sandbox.created": "started", "sandbox.woken": "started", "sandbox.wake_failed": "failed"}


class Auditd(Service):
    implements = ("stockade.audit.v1.IngestService", "stockade.audit.v1.LogService")

    def __init__(self):
        super().__init__()
        self.log = []
        self._ids, self._numbered, self._sequences, self._reused = set(), {}, {}, []

    def add(self, event):
        if event.event_id not in self._ids:
            self._ids.add(event.event_id)
            entry = MessageToDict(
                event, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
            )
            self.log.append(entry | {"details": json.loads(entry.pop("details_json") or "{}")})

    def faults_in_numbering(self):
        return self._reused + [str(gap) for log in self._sequences.values() for gap in log.gaps()]

    def Append(self, request, _):
        for entry in request.events:
            place, event_id = (
                (entry.event.tenant.org_id, request.producer, entry.sequence),
                entry.event.event_id,
            )
            if self._numbered.setdefault(place, event_id) != event_id:
                self._reused.append(place)
            self._sequences.setdefault(place[0], Sequences()).add(*place[1:], len(self.log), event_id)
            self.add(entry.event)
        return ingest_pb2.AppendResponse()

    def ListEvents(self, request, _):
        wanted = request.filter
        found = [
            entry
            for entry in self.log
            if entry["tenant"]["org_id"] == request.caller.tenant.org_id
            and entry["event"] in (wanted.events or [entry["event"]])
            and wanted.resource_id in ("", entry["resource"]["id"])
            and datetime.fromisoformat(entry["occurred_at"]) >= wanted.from_time.ToDatetime(UTC)
        ]
        found = (found[::-1] if request.newest_first else found)[: request.limit or None]
        yield log_pb2.ListEventsResponse(lines="".join(json.dumps(one) + "\n" for one in found).encode())


class Snapshotd(Service):
    implements = ("stockade.snapshot.v1.StoreService",)

    def __init__(self, bundles):
        super().__init__()
        self.bundles = bundles
        """The object store, which hosts share: `{(org, id, version): {name: bytes or a path}}`."""

    def put(self, ref, files):
        self.bundles[ref.org_id, ref.id, ref.version] = files
        return store_pb2.Bundle(ref=ref, stored_bytes=1)

    def _files(self, ref):
        if (ref.org_id, ref.id, ref.version) not in self.bundles:
            raise NotFound("There is no such bundle.", code="bundle_not_found")
        files = self.bundles[ref.org_id, ref.id, ref.version]
        return {name: data.read_bytes() if isinstance(data, Path) else data for name, data in files.items()}

    def Save(self, request, _):
        paths = {file.name: Path(file.path) for file in request.files}
        files = {name: p if os.path.getsize(p) > 8 << 20 else p.read_bytes() for name, p in paths.items()}
        return store_pb2.SaveResponse(bundle=self.put(request.bundle.ref, files))

    def Upload(self, requests, _):
        first, *parts = requests
        files = {}
        for part in (first, *parts):
            if part.name:
                files[part.name] = files.get(part.name, b"") + part.data
        return store_pb2.UploadResponse(bundle=self.put(first.bundle.ref, files))

    def Stat(self, request, _):
        files = [
            store_pb2.File(name=n, size=len(data)) for n, data in self._files(request.bundle.ref).items()
        ]
        return store_pb2.StatResponse(bundle=store_pb2.Bundle(ref=request.bundle.ref, files=files))

    def Download(self, request, _):
        if request.name not in (files := self._files(request.bundle.ref)):
            raise NotFound("The bundle has no such file.")
        yield store_pb2.DownloadResponse(data=files[request.name])

    def Evict(self, request, _):
        return store_pb2.EvictResponse()

    def Shred(self, request, _):
        ref = request.ref
        doomed = [
            k
            for k in self.bundles
            if k[0] == ref.org_id and ref.id in ("", k[1]) and ref.version in ("", k[2])
        ]
        for key in doomed:
            del self.bundles[key]
        return store_pb2.ShredResponse(objects_removed=len(doomed))

    def Status(self, request, _):
        return store_pb2.StatusResponse()

    def DropCache(self, request, _):
        return store_pb2.DropCacheResponse()


class Hostd(Service):
    """It has no guests. Subclass it, and name the subclass to `running_rig`, for GuestService's methods."""

    implements = (
        "stockade.host.v1.HostService",
        guest_pb2.DESCRIPTOR.services_by_name["GuestService"].full_name,
    )

    def __init__(self, name, auditd, snapshotd):
        super().__init__()
        self.name, self.auditd, self.snapshotd = name, auditd, snapshotd
        self.sandboxes, self.specs, self.baked, self._revision = {}, {}, set(), 0

    def record(self, caller, name, sandbox_id, /, reason="", about="sandbox", **details):
        status = _STATUSES.get(name, "failed" if reason in ("crashed", "create_failed") else "completed")
        self.auditd.add(
            new_event(
                name,
                caller,
                action=name,
                resource=(about, sandbox_id),
                status=status,
                reason=reason,
                details=details,
            )
        )

    def update(self, sandbox_id, **fields):
        """Also for tests, to have something befall a sandbox."""
        with self.changed:
            self._revision += 1
            self.sandboxes[sandbox_id].MergeFrom(host_pb2.Sandbox(revision=self._revision, **fields))
            self.changed.notify_all()
            return self.sandboxes[sandbox_id]

    def live(self, sandbox_id):
        sandbox = self.sandboxes.get(sandbox_id)
        if sandbox is None or sandbox.state == DESTROYED:
            raise NotFound("There is no such sandbox.", code="sandbox_not_found")
        if sandbox.state == HIBERNATED:
            raise Conflict("It hibernates.", code="sandbox_hibernated")
        return sandbox

    def info(self):
        return host_pb2.Host(
            id=self.name,
            boundary="firecracker-microvm",
            vcpus=10_000,
            memory_mib=1 << 30,
            memory_available_mib=1 << 30,
            disk_available_mib=1 << 30,
            sandboxes=sum(one.state in (RUNNING, PAUSED) for one in self.sandboxes.values()),
            baked_generations=self.baked,
            compatibility="same",
        )

    def inventory(self):
        return host_pb2.Inventory(host=self.info(), sandboxes=self.sandboxes.values())

    def start(self, caller, spec, event="sandbox.created"):
        if self.auditd.down:
            raise Unavailable("The audit log cannot be written.", code="audit_unavailable")
        self.record(caller, event, spec.id)
        self.specs[spec.id] = spec
        self.sandboxes[spec.id] = host_pb2.Sandbox(
            id=spec.id,
            org_id=caller.tenant.org_id,
            purpose=spec.purpose,
            boundary="firecracker-microvm",
            guest_address="10.0.0.2",
            created_at=datetime.now(UTC),
        )
        return self.update(spec.id, state=RUNNING, **_deadline(spec.lifetime))

    def CreateSandbox(self, request, _):
        event = "sandbox.woken" if request.wake else "sandbox.created"
        return host_pb2.CreateSandboxResponse(sandbox=self.start(request.caller, request.spec, event))

    def ForkSandbox(self, request, _):
        self.live(request.sandbox_id)
        return host_pb2.ForkSandboxResponse(
            children=[self.start(request.caller, one) for one in request.children]
        )

    def DestroySandbox(self, request, _):
        sandbox = self.sandboxes.get(request.sandbox_id)
        if sandbox and sandbox.state in (RUNNING, PAUSED):
            self.record(request.caller, "sandbox.destroyed", sandbox.id, request.reason)
            self.update(sandbox.id, state=DESTROYED, end_reason=request.reason)
        return host_pb2.DestroySandboxResponse(sandbox=sandbox)

    def GetSandbox(self, request, _):
        return host_pb2.GetSandboxResponse(sandbox=self.sandboxes.get(request.sandbox_id) or self.live(""))

    def ListSandboxes(self, request, _):
        return host_pb2.ListSandboxesResponse(inventory=self.inventory())

    def GetHost(self, request, _):
        return host_pb2.GetHostResponse(host=self.info())

    def Watch(self, request, context):
        with self.changed:
            told, message = self._revision, host_pb2.WatchResponse(inventory=self.inventory())
        while context.is_active() and not self.down:
            yield message
            with self.changed:
                self.changed.wait_for(lambda: self._revision > told or self.down, 0.2)  # noqa: B023
                news = [one for one in self.sandboxes.values() if one.revision > told]
                told, message = self._revision, host_pb2.WatchResponse(host=self.info(), changed=news)

    def ForgetSandboxes(self, request, _):
        for sandbox_id in request.sandbox_ids:
            self.sandboxes.pop(sandbox_id, None)
        return host_pb2.ForgetSandboxesResponse()

    def SetLifetime(self, request, _):
        self.record(request.caller, "sandbox.deadline_changed", self.live(request.sandbox_id).id)
        if not request.keep_deadline:
            self.sandboxes[request.sandbox_id].ClearField("expires_at")
        deadline = {} if request.keep_deadline else _deadline(request.lifetime)
        return host_pb2.SetLifetimeResponse(sandbox=self.update(request.sandbox_id, **deadline))

    def SetEgress(self, request, _):
        self.specs[self.live(request.sandbox_id).id].egress.CopyFrom(request.policy)
        return host_pb2.SetEgressResponse()

    def PauseSandbox(self, request, _):
        self.record(request.caller, "sandbox.paused", self.live(request.sandbox_id).id)
        return host_pb2.PauseSandboxResponse(sandbox=self.update(request.sandbox_id, state=PAUSED))

    def ResumeSandbox(self, request, _):
        if self.live(request.sandbox_id).state == PAUSED:
            self.record(request.caller, "sandbox.resumed", request.sandbox_id)
        return host_pb2.ResumeSandboxResponse(sandbox=self.update(request.sandbox_id, state=RUNNING))

    def SnapshotSandbox(self, request, _):
        self.live(request.sandbox_id)
        self.snapshotd.put(request.snapshot.ref, {})
        self.record(request.caller, "snapshot.created", request.snapshot.ref.id, about="snapshot")
        return host_pb2.SnapshotSandboxResponse(snapshot=host_pb2.Snapshot(stored_bytes=1))

    def HibernateSandbox(self, request, _):
        sandbox_id, image = self.live(request.sandbox_id).id, request.snapshot.ref
        self.snapshotd.put(image, {})
        self.record(request.caller, "sandbox.hibernated", sandbox_id, request.reason, snapshot_id=image.id)
        return host_pb2.HibernateSandboxResponse(
            sandbox=self.update(sandbox_id, state=HIBERNATED, hibernated_as=image.id)
        )

    def AttachVolume(self, request, _):
        self.record(
            request.caller,
            "volume.attached",
            request.volume.id,
            about="volume",
            sandbox_id=request.sandbox_id,
        )
        self.specs[self.live(request.sandbox_id).id].volumes.append(request.volume)
        return host_pb2.AttachVolumeResponse(volume=host_pb2.AttachedVolume(id=request.volume.id))

    def DetachVolume(self, request, _):
        self.record(
            request.caller,
            "volume.detached",
            request.volume_id,
            about="volume",
            sandbox_id=request.sandbox_id,
        )
        if stored := request.HasField("store_as"):
            self.snapshotd.put(request.store_as.ref, {})
        return host_pb2.DetachVolumeResponse(stored=stored, stored_bytes=int(stored))

    def PrepareImage(self, request, _):
        self.baked.add(Manifest.decode(request.image.manifest).generation)
        return host_pb2.PrepareImageResponse(bake="bake")

    def ListBootPackages(self, request, _):
        boot = boot_artifacts()
        inventory = boot.inventory.model_dump_json()
        return host_pb2.ListBootPackagesResponse(guest_kernel=boot.kernel_version, inventory_json=inventory)

    def RemoveImage(self, request, _):
        self.baked.discard(request.generation)
        return host_pb2.RemoveImageResponse()


def _deadline(lifetime):
    return (
        {"expires_at": datetime.now(UTC) + timedelta(milliseconds=lifetime.ttl_ms)} if lifetime.ttl_ms else {}
    )
