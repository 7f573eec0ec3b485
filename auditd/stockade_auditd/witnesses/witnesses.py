"""An install's witnesses together."""

import asyncio
from pathlib import Path

from stockade_auditd.auditd import Auditd
from stockade_auditd.clock import to_ms
from stockade_auditd.signing import SignedCheckpoint
from stockade_auditd.witnesses.cosignatures import Cosignatures
from stockade_auditd.witnesses.submitting import Submitter
from stockade_evidence.controls.record import Window
from stockade_evidence.export import COSIGNATURES_FILE


class Witnesses:
    def __init__(self, auditd: Auditd) -> None:
        self.kept = Cosignatures(auditd)
        self.submitters = [Submitter(auditd, settings) for settings in auditd.settings.witnesses]

    async def add_to_pack(self, directory: Path, heads: dict[str, SignedCheckpoint], window: Window) -> None:
        await asyncio.gather(*(submitter.offer(heads) for submitter in self.submitters))
        lines = [
            line
            for log, head in heads.items()
            async for line in self.kept.for_pack(log, head.checkpoint, to_ms(window.start), to_ms(window.end))
        ]
        if lines:
            (directory / COSIGNATURES_FILE).write_bytes(b"".join(lines))
