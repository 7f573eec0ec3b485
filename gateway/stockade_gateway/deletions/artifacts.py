"""How a feature names what a deletion must remove."""

from datetime import datetime

from pydantic import BaseModel

from stockade_gateway.tables import now
from stockade_protos.snapshot.v1.store_pb2 import KIND_SNAPSHOT, Kind

DATA_KEY, ORG_KEY, MACHINE, CACHES, OBJECTS = "data_key", "org_key", "machine", "cached_chunks", "objects"


class Artifact(BaseModel):
    """It is stored as JSON, and names no customer content."""

    type: str
    """Also the name of its remover: see `Deletions.register`."""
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
    kind: Kind.ValueType, id: str, *, label: str, key_owner: str | None = None, version: str = ""
) -> list[Artifact]:
    """One version of a bundle, or else all of them, on every host and in the object store."""
    arguments = {"kind": Kind.Name(kind), "version": version}
    return [
        *([data_key(key_owner, label)] if key_owner else []),
        # A guest that still pages from the bundle takes what it needs when its host evicts it. The objects
        # must be there until every host has.
        Artifact(type=CACHES, of=label, id=id, arguments=arguments, stage=1),
        Artifact(type=OBJECTS, of=label, id=id, arguments=arguments, stage=2),
    ]


def snapshot(id: str, label: str = "snapshot") -> list[Artifact]:
    return bundle(KIND_SNAPSHOT, id, label=label, key_owner=id)


def removed(label: str, id: str, how: str) -> Artifact:
    """Something that the caller removes itself, in the transaction that begins the deletion."""
    return Artifact(type="record", of=label, id=id, removed_at=now(), how=how)
