"""A customer's witness on loopback, and exports with their cosignatures."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from stockade_auditd.witnesses.cosignatures import Cosignatures
from stockade_auditd.witnesses.settings import WitnessSettings
from stockade_auditd.witnesses.submitting import Submitter
from stockade_evidence.export import COSIGNATURES_FILE
from stockade_evidence.witnessing.checking import Cosigned
from stockade_evidence.witnessing.cosignature import Cosigner
from stockade_evidence.witnessing.cosigning import open_cosigner
from stockade_evidence.witnessing.policy import Policy
from stockade_evidence.witnessing.server import WitnessService
from tests.auditd.logbook import ORG, clock_at


def cosigner(name):
    return Cosigner(name, Ed25519PrivateKey.generate())


def policy(*keys, needed="all"):
    names = [f"w{number}" for number in range(len(keys))]
    lines = [f"witness {name} {key}" for name, key in zip(names, keys, strict=True)]
    return Policy.parse("\n".join([*lines, f"group some {needed} {' '.join(names)}", "quorum some"]))


def submitter(book, witness, **settings):
    return Submitter(book.auditd, WitnessSettings(key=str(witness.key), url=witness.url, **settings))


async def cosign(book, witness, when=None, log=ORG, note=None):
    note, when = note or (await book.auditd.notary.checkpoint(log)).note, when or datetime.now(UTC)
    with clock_at(when):
        await Cosignatures(book.auditd).add(log, witness.key, note + witness.cosign(note, when))


async def export(book, directory, log=ORG):
    pages = Cosignatures(book.auditd).pages(book.auditd.notary.origin(log))
    lines = [Cosigned(row.note).line() async for page in pages for row in page]
    (await book.export(directory, log) / COSIGNATURES_FILE).write_bytes(b"".join(lines))
    return directory


async def alerts(book, log="platform"):
    return [alert["outcome"]["reason"] for alert in await book.events(log, events=["alert.raised"])]


@contextmanager
def serving(directory, trust):
    reports = []
    service = WitnessService(directory, trust, open_cosigner(directory, "customer.test"), reports.append)
    with service.bind("127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        service.key, service.reports = service.cosigner.key, reports
        service.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield service
        finally:
            server.shutdown()
