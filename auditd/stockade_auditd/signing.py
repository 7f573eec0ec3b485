"""The keys that sign checkpoints and notes, and their rotation."""

import json
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from cryptography.hazmat.primitives import serialization
from sqlalchemy import Row, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from stockade_auditd.appending import Appender, Transaction
from stockade_auditd.records import PERMANENT
from stockade_auditd.sealing import Seal
from stockade_auditd.tables import origins, signing_keys
from stockade_auditd.tree import Trees
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import PLATFORM_LOG
from stockade_evidence.keys import KeyChain, rotation_text
from stockade_evidence.note import PrivateKey, Signer, VerifierKey, sign_note
from stockade_protos.common.v1.common_pb2 import Caller
from stockade_services.events import new_event, system_caller


@dataclass(frozen=True)
class Signed:
    """A signed note, with the public keys and rotations that lead a verifier to its signers."""

    note: str
    chain: KeyChain


@dataclass(frozen=True)
class SignedCheckpoint(Signed):
    checkpoint: Checkpoint


class Notary:
    """One pair of keys signs for all of an install's logs, so that a customer pins it once."""

    def __init__(self, engine: AsyncEngine, appender: Appender, seal: Seal, pin_file: Path) -> None:
        self._engine = engine
        self._appender = appender
        self._trees = Trees(engine)
        self._seal = seal
        self._pin_file = pin_file
        self._generation = 0
        self._signers: list[Signer] = []
        self._chain = KeyChain((), ())
        self._origins: dict[str, str] = {}
        self.on_release: Callable[[str, SignedCheckpoint], Awaitable[None]] | None = None
        """Sees each checkpoint before anyone else can."""

    async def start(self, name: str | None) -> None:
        """Make the first keys if the database has none, and load the present ones."""
        async with self._appender.locked(PLATFORM_LOG) as transaction:
            if not await _generations(transaction.connection):
                signers = Signer.generate_pair(name or f"stockade/{secrets.token_hex(8)}")
                await self._install(transaction, 1, signers, None, system_caller("auditd"))
            rows = await transaction.connection.execute(select(origins))
            self._origins = {row.log: row.origin for row in sorted(rows, key=lambda row: row.origin)}
        await self._refresh()

    @property
    def name(self) -> str:
        return self._signers[0].key.name

    def origin(self, log: str) -> str:
        return self._origins.get(log) or f"{self.name}/{log}"

    async def adopt_origin(self, transaction: Transaction, log: str, origin: str) -> None:
        """Only while no other process runs: each reads the origins once."""
        await transaction.connection.execute(insert(origins).values(origin=origin, log=log))
        self._origins[log] = origin

    async def checkpoint(self, log: str) -> SignedCheckpoint:
        """A checkpoint to hand out."""
        signed = await self.sign_head(log)
        if self.on_release:
            await self.on_release(log, signed)
        return signed

    async def sign_head(self, log: str) -> SignedCheckpoint:
        """Sign the log as last committed. Nothing that could still roll back is ever signed."""
        head = await self._trees.head(log)
        checkpoint = Checkpoint(self.origin(log), head.size, head.root())
        signed = await self.sign(checkpoint.text)
        return SignedCheckpoint(signed.note, signed.chain, checkpoint)

    async def sign(self, text: str) -> Signed:
        """Sign a note. Its first line must say what it is, so that it cannot pass for another kind."""
        await self._refresh()
        return Signed(sign_note(text, self._signers), self._chain)

    async def chain(self) -> KeyChain:
        await self._refresh()
        return self._chain

    async def rotate(self, caller: Caller) -> None:
        """Replace the keys. The old ones sign a note that names the new, and are then destroyed."""
        async with self._appender.locked(PLATFORM_LOG) as transaction:
            present = (await _generations(transaction.connection))[-1]
            old = self._open(present)
            new = Signer.generate_pair(old[0].key.name)
            note = sign_note(rotation_text([signer.key for signer in new]), old)
            await transaction.connection.execute(update(signing_keys).values(sealed_private=None))
            await self._install(transaction, present.generation + 1, new, note, Caller(actor=caller.actor))
        await self._refresh()

    async def _install(
        self, transaction: Transaction, generation: int, signers: list[Signer], note: str | None, by: Caller
    ) -> None:
        private = [
            signer.private.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            ).decode()
            for signer in signers
        ]
        public = [str(signer.key) for signer in signers]
        await transaction.connection.execute(
            insert(signing_keys).values(
                generation=generation,
                public="\n".join(public),
                sealed_private=self._seal.close(json.dumps(private).encode(), f"signing keys {generation}"),
                rotation=note,
            )
        )
        event = new_event(
            "audit.key_rotated" if note else "audit.key_created",
            by,
            action="audit.rotate_key" if note else "audit.create_key",
            resource=("signing_key", signers[0].key.id.hex()),
            details={"generation": generation, "keys": public},
        )
        event.retention_class = PERMANENT
        await transaction.record(event)

    def _open(self, row: Row[*tuple[Any, ...]]) -> list[Signer]:
        name = VerifierKey.parse(row.public.split("\n")[0]).name
        private = json.loads(self._seal.open(row.sealed_private, f"signing keys {row.generation}"))
        return [
            Signer(name, cast(PrivateKey, serialization.load_pem_private_key(pem.encode(), None)))
            for pem in private
        ]

    async def _refresh(self) -> None:
        """Another process may have rotated the keys."""
        async with self._engine.connect() as connection:
            rows = await _generations(connection)
        if rows[-1].generation <= self._generation:
            return
        self._signers = self._open(rows[-1])
        self._generation = rows[-1].generation
        rotations = tuple(row.rotation for row in rows if row.rotation)
        self._chain = KeyChain(tuple(signer.key for signer in self._signers), rotations)
        draft = self._pin_file.with_suffix(".new")
        draft.write_text("".join(row.public + "\n" for row in rows))
        draft.replace(self._pin_file)


async def _generations(connection: AsyncConnection) -> Sequence[Row[*tuple[Any, ...]]]:
    return (await connection.execute(select(signing_keys).order_by(signing_keys.c.generation))).all()
