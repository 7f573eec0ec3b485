"""How a package names what a deletion must remove."""

from collections.abc import Iterable
from datetime import datetime

from pydantic import BaseModel

from stockade_gateway.core.tables import now
from stockade_protos.snapshot.v1.store_pb2 import Kind

DATA_KEY, ORG_KEY, MACHINE, CACHES, OBJECTS = "data_key", "org_key", "machine", "cached_chunks", "objects"
HOSTS = "hosts"


class Artifact(BaseModel):
    """It is stored as JSON, and names no customer content."""

    type: str
    """Also the name of its remover."""
    of: str
    """What it is part of, such as "snapshot"."""
    id: str
    arguments: dict[str, str] = {}
    stage: int = 0
    """Its removal starts when all of the earlier stages are gone."""
    removed_at: datetime | None = None
    how: str | None = None


def machine(sandbox_id: str, host_id: str) -> Artifact:
    """A VMM with its memory, scratch disk and network slot."""
    return Artifact(type=MACHINE, of="sandbox", id=sandbox_id, arguments={"host": host_id})


def data_key(owner_id: str, label: str = "secret") -> Artifact:
    return Artifact(type=DATA_KEY, of=label, id=owner_id)


def bundle(
    kind: Kind.ValueType,
    id: str,
    *,
    label: str,
    key_owner: str | None = None,
    version: str = "",
    hosts: Iterable[str] | None = None,
) -> list[Artifact]:
    """One version of a bundle, or else all of them, on every host and in the object store.

    `hosts` are those that were ever given it. The receipt waits for no other, or with None for every one.
    """
    arguments = {"kind": Kind.Name(kind), "version": version}
    if hosts is not None:
        arguments[HOSTS] = " ".join(sorted(set(hosts)))
    return [
        *([data_key(key_owner, label)] if key_owner else []),
        # A guest that still pages from the bundle takes what it needs when its host evicts it. The objects
        # must be there until every host has.
        Artifact(type=CACHES, of=label, id=id, arguments=arguments, stage=1),
        Artifact(type=OBJECTS, of=label, id=id, arguments=arguments, stage=2),
    ]


def removed(label: str, id: str, how: str) -> Artifact:
    """Something that the caller removes itself, in the transaction that begins the deletion."""
    return Artifact(type="record", of=label, id=id, removed_at=now(), how=how)
