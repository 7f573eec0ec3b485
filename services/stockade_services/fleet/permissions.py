"""Who may call what across machines, and what a caller may put in the log."""

from typing import Any

import grpc.aio

from stockade_protos.audit.v1.ingest_pb2 import AppendRequest, Event
from stockade_services.errors import PermissionDenied, Unauthenticated
from stockade_services.fleet.identity import HOST_SERVICES, Identity, load_certificate
from stockade_services.fleet.membership import Member
from stockade_services.logs import get_logger

_CALLERS = {
    "/stockade.audit.v1.IngestService/": ("gateway", *HOST_SERVICES),
    "/stockade.audit.v1.": ("gateway",),
    "/stockade.host.v1.HostService/SaveSandboxes": (),
    "/stockade.host.v1.": ("gateway",),
    # These two name files on the daemon's own machine.
    "/stockade.snapshot.v1.StoreService/Save": (),
    "/stockade.snapshot.v1.StoreService/Open": (),
    "/stockade.snapshot.v1.": ("gateway",),
}
"""The first prefix that fits a method decides. Health and reflection are for all; the rest for no one."""
_EVERY_DAEMON = ("service.started", "alert.raised")
# A new kind of event from a host must be added here, or it will hold up that daemon's outbox.
_HOST_EVENTS = {
    "hostd": (
        "host.started",
        "host.checked",
        "host.stopped",
        "sandbox.",
        "snapshot.created",
        "snapshot.failed",
        "bake.",
        "volume.attached",
        "volume.detached",
        "template.rejected",
    ),
    "netd": ("egress.", "firewall."),
    "snapshotd": ("storage.",),
}
_GATEWAY_EVENTS = ("sandbox.egress_", "sandbox.lost", "sandbox.found", "sandbox.refused", "sandbox.promoted")
log = get_logger()


def admit(member: Member, context: grpc.aio.ServicerContext[Any, Any], method: str) -> Identity | None:
    """The caller, or None if it came by this machine's own socket."""
    if context.peer().startswith("unix:"):
        return None
    pems = list(context.auth_context().get("x509_pem_cert", ()))
    certificate = load_certificate(pems[0]) if pems else None
    caller = Identity.of(certificate) if certificate and member.material.trusts(certificate) else None
    if caller is None:
        log.warning("a caller's certificate was refused", peer=context.peer(), method=method)
        raise Unauthenticated(
            f"{member.identity} refuses this daemon's certificate: it has expired or been revoked. "
            "Run `stockade certs renew`.",
            code="certificate_refused",
        )
    allowed = next((callers for prefix, callers in _CALLERS.items() if method.startswith(prefix)), ())
    if caller.service not in allowed:
        raise _refusal(caller, f"call {method}")
    return caller


def attribute(caller: Identity, request: object) -> None:
    """Puts the caller's name on the events that it hands in, and refuses any that are not its to write."""
    if not isinstance(request, AppendRequest):
        return
    service, _, outbox = request.producer.partition("/")
    if service != caller.service:
        raise _refusal(caller, "write records as another service")
    # A name has no dot, so no caller can spell another's producer and spoil its sequence.
    # Gateways are the exception: they relay one database's events, and so share its sequence.
    if caller.service != "gateway":
        request.producer = f"{caller}.{outbox}"
    if caller.service in HOST_SERVICES:
        for entry in request.events:
            _attribute_to_host(caller, entry.event)


def _attribute_to_host(caller: Identity, event: Event) -> None:
    if event.host not in ("", caller.name) or (
        event.resource.type == "host" and event.resource.id != caller.name
    ):
        raise _refusal(caller, "write records as another host")
    if not event.event.startswith(_EVERY_DAEMON + _HOST_EVENTS[caller.service]) or event.event.startswith(
        _GATEWAY_EVENTS
    ):
        raise _refusal(caller, f"record {event.event[:64]!r}")
    event.host = caller.name


def _refusal(caller: Identity, action: str) -> PermissionDenied:
    log.warning("a caller was refused", caller=str(caller), action=action)
    return PermissionDenied(f"{caller} may not {action}.", code="caller_not_allowed")
