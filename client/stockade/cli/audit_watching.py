"""`stockade audit watch` and `witnesses`."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import stockade
from stockade.cli.audit_checking import Keys, Platform, describe, load_trust, usable
from stockade.cli.output import Json, note, print_json, print_record, print_table
from stockade_evidence.errors import VerificationError
from stockade_evidence.keys import KeyChain, Trust
from stockade_evidence.report import EXIT_CODES, Report
from stockade_evidence.watch import Witness
from stockade_evidence.witnessing.cosignature import Cosigner
from stockade_evidence.witnessing.cosigning import POLICY_FILE, CosigningWitness, open_cosigner

UNREACHABLE = 4


def watch(
    state: Annotated[Path, typer.Option(metavar="DIR", help="Where this log's checkpoints are kept.")] = Path(
        "stockade-checkpoints"
    ),
    key: Keys = None,
    interval: Annotated[float, typer.Option(min=0.1, help="Seconds between checks.")] = 60,
    once: Annotated[bool, typer.Option("--once", help="Check once, as from cron.")] = False,
    name: Annotated[
        str | None,
        typer.Option("--witness", metavar="NAME", help="Also cosign each checkpoint, under this name."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="With --witness: serve C2SP tlog-witness, and fetch nothing."),
    ] = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Keep checkpoints on your side, and raise an alarm if history changes.

    Exits 1 on an alarm and 3 if no trusted key signed. With --once it exits 4 if the log is out of reach.
    """
    if listen and (name is None or once or platform):
        raise typer.BadParameter(
            "It needs --witness, and takes no --once or --platform.", param_hint="--listen"
        )
    trust, shown = load_trust(key), None
    with usable("--witness"):
        cosigner = None if name is None else open_cosigner(state, name)
    if cosigner:
        note(f"This witness is {cosigner.key}\nA policy that demands it is in {state / POLICY_FILE}")
    if cosigner and listen:
        _serve(listen, state, trust, cosigner, as_json)
    witness = CosigningWitness(state, trust, cosigner) if cosigner else Witness(state, trust)
    with stockade.Client(operator=platform) as client:
        while True:
            report = _observe(client, witness)
            if report and (report.verdict, report.facts.get("entries")) != shown:
                shown = (report.verdict, report.facts.get("entries"))
                _show(report, as_json)
            if report and report.verdict != "verified":
                raise typer.Exit(EXIT_CODES[report.verdict])
            done = report is not None and _hand_back(client, witness)
            if once:
                raise typer.Exit(0 if done else UNREACHABLE)
            time.sleep(interval)


def _show(report: Report, as_json: bool) -> None:
    print(json.dumps(report.to_json()) if as_json else describe(report), flush=True)
    if report.faults:
        note("ALARM: this log is not the one that you saw before. Keep the state directory.")


def _observe(client: "stockade.Client", witness: Witness) -> Report | None:
    def prove(old_size: int, new_size: int) -> Sequence[bytes]:
        try:
            return client.audit.prove_consistency(old_size, new_size)
        except (stockade.InvalidRequest, stockade.NotFound, ValueError) as error:
            raise VerificationError(
                f"the log gives no proof that it extends what you saw ({error})"
            ) from None

    try:
        head = client.audit.checkpoint()
        with usable("--state"):
            return witness.observe(head.checkpoint, KeyChain.from_json(head.model_dump()), prove)
    except (stockade.ConnectionFailed, stockade.Unavailable, stockade.ServerError) as error:
        note(f"The log could not be checked: {error.message}")
        return None


def _hand_back(client: "stockade.Client", witness: Witness) -> bool:
    """A log that refuses a cosignature must not be able to end the watch by that."""
    try:
        if isinstance(witness, CosigningWitness):
            client.audit.add_cosignature(str(witness.cosigner.key), witness.cosigned)
    except stockade.StockadeError as error:
        note(f"The log did not take the cosignature: {error.message}")
        return False
    return True


def _serve(address: str, state: Path, trust: Trust, cosigner: Cosigner, as_json: bool) -> None:
    from stockade_evidence.witnessing.server import WitnessService

    if not trust.keys:
        raise typer.BadParameter("Give the log's public key, or pin it first.", param_hint="--key")
    host, _, port = address.rpartition(":")
    service = WitnessService(state, trust, cosigner, lambda report: _show(report, as_json))
    try:
        server = service.bind(host or "127.0.0.1", int(port))
    except (OSError, ValueError, OverflowError) as error:
        raise typer.BadParameter(
            f"{address!r} cannot be listened on: {error}.", param_hint="--listen"
        ) from None
    with server:
        note(f"Listening on http://{host or '127.0.0.1'}:{server.server_port}")
        server.serve_forever()


def witnesses(platform: Platform = False, as_json: Json = False) -> None:
    """Show what a witness must be told of this log, and who has cosigned it."""
    with stockade.Client(operator=platform) as client:
        found = client.audit.witnesses()
    if as_json:
        print_json(found)
        return
    print_record(found, ("origin", "log_key"))
    print()
    print_table(found["witnesses"], ("size", "heard_at", "configured", "key"))
