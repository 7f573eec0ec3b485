"""hostd on its real peers, called directly. The gateway is stopped, so that nothing else steers it."""

import json
import os
from types import SimpleNamespace

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from stockade_guest.images import official_image
from stockade_guest.images.signing import TRUSTED_KEYS_FILE, sign_generation
from stockade_protos.audit.v1 import log_pb2, log_pb2_grpc
from stockade_protos.common.v1.common_pb2 import Actor, Caller, Tenant
from stockade_protos.host.v1 import guest_pb2, guest_pb2_grpc, host_pb2, host_pb2_grpc
from stockade_protos.snapshot.v1 import store_pb2, store_pb2_grpc
from stockade_services import rpc
from stockade_services.ids import new_id
from tests.harness import leaks
from tests.harness.programs import PATIENCE, eventually

CALLER = Caller(tenant=Tenant(org_id="org_one", org_slug="one"), actor=Actor(type="api_key", id="key_one"))
STRANGER = Caller(tenant=Tenant(org_id="org_two", org_slug="two"), actor=Actor(type="api_key", id="key_two"))
PLATFORM = Caller(actor=Actor(type="system", id="test"))


def sealed(kind=store_pb2.KIND_SNAPSHOT, **ref):
    ref = store_pb2.Ref(**{"kind": kind, "org_id": CALLER.tenant.org_id, "id": new_id("x"), **ref})
    return store_pb2.Access(ref=ref, key=os.urandom(32))


class Rig:
    def __init__(self, stack):
        self.stack = stack
        self.home = stack.home
        self.made = []
        self.base = official_image("base")
        self._key = Ed25519PrivateKey.generate()
        with (self.home.path / TRUSTED_KEYS_FILE).open("ab") as trusted:
            trusted.write(
                self._key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
            )
        self.image = self.sign(self.base.manifest)

    def sign(self, manifest, key=b""):
        signature = sign_generation(manifest, self._key)
        return host_pb2.ImageRef(manifest=manifest.encode(), signature=signature, data_key=key)

    def register(self, rootfs=None, **changes):
        """A new generation on the root filesystem of `base`."""
        manifest = self.base.manifest.model_copy(update={"template": new_id("t"), **changes})
        key = os.urandom(32) if manifest.org_id else b""
        ref = store_pb2.Ref(kind=store_pb2.KIND_GENERATION, org_id=manifest.org_id, id=manifest.generation)
        files = [store_pb2.Source(name="rootfs", path=str(rootfs or self.base.rootfs))]
        request = store_pb2.SaveRequest(bundle=store_pb2.Access(ref=ref, key=key), files=files)
        self._call("snapshotd", store_pb2_grpc.StoreServiceStub, "Save", request)
        return SimpleNamespace(ref=self.sign(manifest, key), generation=manifest.generation, key=key)

    def call(self, method, **fields):
        """Any call of HostService, for the usual caller."""
        kind = getattr(host_pb2, f"{method}Request")
        if "caller" in kind.DESCRIPTOR.fields_by_name:
            fields.setdefault("caller", CALLER)
        return self._call("hostd", host_pb2_grpc.HostServiceStub, method, kind(**fields))

    def spec(self, **fields):
        fields.setdefault("id", new_id("sbx"))
        self.made.append(fields["id"])
        return host_pb2.SandboxSpec(**fields)

    def create(self, image=None, snapshot=None, wake=False, disk_only=False, **spec):
        request = {
            "spec": self.spec(**spec),
            "image": image or self.image,
            "snapshot": snapshot,
            "wake": wake,
            "disk_only": disk_only,
        }
        sandbox = self.call("CreateSandbox", **request).sandbox
        leaks.names(sandbox.id)
        return sandbox

    def get(self, sandbox_id):
        return self.call("GetSandbox", sandbox_id=sandbox_id).sandbox

    def inventory(self):
        return self.call("ListSandboxes").inventory

    def run(self, sandbox_id, line, **options):
        """The output of a command, as root."""
        command = guest_pb2.Command(shell=line, user="root")
        request = guest_pb2.ExecRequest(caller=CALLER, sandbox_id=sandbox_id, command=command, **options)
        replies = self._call("hostd", guest_pb2_grpc.GuestServiceStub, "Exec", request, list)
        return b"".join(reply.event.output.data for reply in replies).decode()

    def events(self, caller=CALLER, **matching):
        request = log_pb2.ListEventsRequest(caller=caller, filter=log_pb2.EventFilter(**matching))
        replies = self._call("auditd", log_pb2_grpc.LogServiceStub, "ListEvents", request, list)
        return [json.loads(line) for reply in replies for line in reply.lines.splitlines()]

    def event(self, name, resource="", caller=CALLER):
        """The latest such event, once there is one."""
        return eventually(lambda: self.events(caller, events=[name], resource_id=resource), name)[-1]

    def story(self, sandbox_id):
        """The names of its events, without its commands, once its end has been recorded."""
        self.event("sandbox.destroyed", sandbox_id)
        return [e["event"] for e in self.events(resource_id=sandbox_id) if "exec" not in e["event"]]

    def channel(self, service):
        return grpc.insecure_channel(self.home.address(service), [("grpc.use_local_subchannel_pool", 1)])

    def _call(self, service, stub, method, request, finish=lambda reply: reply):
        with self.channel(service) as channel:
            try:
                return finish(getattr(stub(channel), method)(request, timeout=240 * PATIENCE))
            except grpc.RpcError as failure:
                raise rpc.translate(failure, service) from None
