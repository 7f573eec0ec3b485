"""Keeps a log's checkpoints on the customer's side, and notices when a new one does not extend them."""

import json
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.merkle import verify_consistency
from stockade_evidence.report import Report
from stockade_evidence.textfiles import read_text

LATEST_FILE = "checkpoint"

Prover = Callable[[int, int], Sequence[bytes]]
"""Fetches the consistency proof between two sizes. It raises `VerificationError` if the log refuses."""


class Witness:
    """One directory follows one log."""

    def __init__(self, directory: Path, trust: Trust) -> None:
        self._directory = directory
        self._trust = trust

    def observe(self, note: str, chain: KeyChain, prove: Prover) -> Report:
        """Keep the checkpoint if it extends the last one kept. If not, keep both as evidence."""
        report = Report("checkpoint")
        latest = self._directory / LATEST_FILE
        kept = read_text(latest) if latest.exists() else None
        earlier = Checkpoint.of(kept) if kept else None
        try:
            offered, report.authenticated = self._trust.check_checkpoint(note, chain)
            report.origin, report.facts["entries"] = offered.origin, offered.size
            if earlier:
                _check_extends(earlier, offered, prove)
                report.facts["extends"] = earlier.size
        except VerificationError as error:
            report.fail("rewritten", str(error))
            evidence = {"fault": str(error), "kept": kept, "offered": note, **chain.to_json()}
            name = f"alarm-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"
            report.facts["evidence"] = str(self._write(name, json.dumps(evidence, indent=2) + "\n"))
            return report
        if report.authenticated and offered != earlier:
            self._write(f"history/{offered.size:012}.checkpoint", note)
            self._write(LATEST_FILE, note)
        return report

    def _write(self, name: str, text: str) -> Path:
        path = self._directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".new")
        with draft.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        return draft.replace(path)


def _check_extends(earlier: Checkpoint, offered: Checkpoint, prove: Prover) -> None:
    if offered.origin != earlier.origin:
        raise VerificationError(f"the log was {earlier.origin}, and is now {offered.origin}")
    if offered.size < earlier.size:
        raise VerificationError(f"the log had {earlier.size} entries, and now has {offered.size}")
    if earlier.size:
        proof = prove(earlier.size, offered.size) if offered.size > earlier.size else []
        verify_consistency(earlier.size, offered.size, proof, earlier.root, offered.root)
