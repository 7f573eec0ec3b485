"""The removal of each built-in type of artifact. Each returns only after checking, and says how it went."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from stockade_gateway.core.principal import Principal
from stockade_gateway.deletions import artifacts
from stockade_gateway.deletions.artifacts import Artifact
from stockade_gateway.hosts.registry import Host, Hosts
from stockade_gateway.keys.keyring import Keyring
from stockade_protos.host.v1 import host_pb2
from stockade_protos.snapshot.v1 import store_pb2
from stockade_protos.snapshot.v1.store_pb2_grpc import StoreServiceStub
from stockade_services.errors import TimedOut, Unavailable

Remover = Callable[[Principal, Artifact], Awaitable[str]]
"""It may be called again after it has succeeded. Whatever it raises, it is retried."""

T = TypeVar("T")

_DEADLINE = 600.0
_BYSTANDER_DEADLINE = 10.0
_GONE = (host_pb2.SANDBOX_STATE_DESTROYED, host_pb2.SANDBOX_STATE_HIBERNATED)


async def ask_hosts(hosts: Hosts, artifact: Artifact, ask: Callable[[Host, float], Awaitable[T]]) -> list[T]:
    """Asks every host, given its deadline. Only those that the artifact was given to have to answer."""
    await hosts.refresh()  # Another gateway may have just added one.
    given = artifact.arguments.get(artifacts.HOSTS)

    async def one(host: Host) -> list[T]:
        if given is None or host.id in given.split():
            return [await ask(host, _DEADLINE)]
        with suppress(Unavailable, TimedOut):
            return [await ask(host, _BYSTANDER_DEADLINE)] if host.connected else []
        return []

    answers = []
    for outcome in await asyncio.gather(*map(one, hosts.all()), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        answers += outcome
    if not answers:  # A check of no host would prove nothing.
        raise Unavailable("No host answers through which to remove it.")
    return answers


@dataclass
class Removers:
    _hosts: Hosts
    _keyring: Keyring

    def by_type(self) -> dict[str, Remover]:
        return {
            artifacts.MACHINE: self._machine,
            artifacts.DATA_KEY: self._key,
            artifacts.ORG_KEY: self._key,
            artifacts.CACHES: self._caches,
            artifacts.OBJECTS: self._objects,
        }

    async def _machine(self, principal: Principal, artifact: Artifact) -> str:
        host = await self._hosts.wait_for(artifact.arguments["host"])
        request = host_pb2.DestroySandboxRequest(caller=principal.caller, sandbox_id=artifact.id)
        answer = await host.machines.DestroySandbox(request)
        if answer.HasField("sandbox") and answer.sandbox.state not in _GONE:
            raise Unavailable(f"The host {host.id} still has the machine.")
        return f"Host {host.id} confirmed that the VMM, its memory and its scratch disk are gone."

    async def _key(self, principal: Principal, artifact: Artifact) -> str:
        keyring = self._keyring
        whole_org = artifact.type == artifacts.ORG_KEY
        if await keyring.count(principal.org_id, None if whole_org else artifact.id) or (
            whole_org and (await keyring.org_key(principal.org_id)).wrapped is not None
        ):
            raise Unavailable(f"The database still has a wrapped key of {artifact.id}.")
        if not artifact.arguments.get("existed"):
            return "The database was checked, and had no such key."
        await keyring.scrub()
        what = "The org's key and all its data keys were" if whole_org else "The wrapped key was"
        return f"{what} erased from the database, which was then checked."

    async def _caches(self, principal: Principal, artifact: Artifact) -> str:
        request = store_pb2.EvictRequest(ref=_ref(principal, artifact))
        answers = await ask_hosts(
            self._hosts,
            artifact,
            lambda host, seconds: StoreServiceStub(host.snapshotd).Evict(request, timeout=seconds),
        )
        return (
            f"Removed {_count(sum(answer.files_removed for answer in answers), 'file')} "
            f"from {_count(len(answers), 'host')}, then found none."
        )

    async def _objects(self, principal: Principal, artifact: Artifact) -> str:
        # Every host is asked, since nothing here can tell whether they all share one store.
        request = store_pb2.ShredRequest(ref=_ref(principal, artifact))
        answers = await ask_hosts(
            self._hosts,
            artifact,
            lambda host, seconds: StoreServiceStub(host.snapshotd).Shred(request, timeout=seconds),
        )
        return (
            f"Removed {_count(sum(answer.objects_removed for answer in answers), 'object')}, "
            "counting old versions, then listed none."
        )


def _ref(principal: Principal, artifact: Artifact) -> store_pb2.Ref:
    if artifact.of == "org":
        return store_pb2.Ref(org_id=artifact.id)
    return store_pb2.Ref(
        org_id=principal.org_id,
        id=artifact.id,
        kind=store_pb2.Kind.Value(artifact.arguments["kind"]),
        version=artifact.arguments["version"],
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
