"""`stockade audit export`, `verify` and `pin`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

import stockade
from stockade.cli.output import Json, print_json, print_record, printable, progress
from stockade.home import home_path
from stockade_evidence import keys
from stockade_evidence.checkpoint import Checkpoint
from stockade_evidence.entry import Entry, parse_object
from stockade_evidence.errors import VerificationError
from stockade_evidence.export import EVENTS_FILE, verify_export
from stockade_evidence.pack import is_pack, verify_pack
from stockade_evidence.report import EXIT_CODES, Report
from stockade_evidence.sample import Draw
from stockade_evidence.textfiles import read_text
from stockade_evidence.trace import verify_trace
from stockade_evidence.witnessing.checking import FACT, verify_witnessed_export
from stockade_evidence.witnessing.policy import Policy

NOT_PROVED = (
    "This shows that nothing changed after it was signed. It does not show that all that happened was logged."
)
NO_EARLIER_CHECKPOINT = (
    "Whoever holds the key could have signed a rewritten log: --since or --policy exposes that."
)
UNAUTHENTICATED = (
    "The only key that vouches for this came with it, so anyone could have made it. "
    "Get the key from the operator by another way, and give it with --key or `stockade audit pin`."
)

_OF_PACK = ("recomputed", "results", "held_to_exports", FACT)

Platform = Annotated[
    bool, typer.Option("--platform", help="The platform's own log. Needs an operator's key.")
]
Keys = Annotated[
    list[str] | None,
    typer.Option("--key", metavar="KEY", help="Trust only this public key: its text, or a file of keys."),
]


@contextmanager
def usable(option: str) -> Iterator[None]:
    """What the reader gave is at fault here, which must not look like a verdict on the evidence."""
    try:
        yield
    except VerificationError as error:
        raise typer.BadParameter(printable(f"{error}."), param_hint=option) from None


def load_trust(given: list[str] | None) -> keys.Trust:
    with usable("--key"):
        return keys.Trust.load(given or (), home_path())


def read_checkpoint(path: Path, option: str) -> str:
    """From a checkpoint's file, from the JSON of `checkpoint --json`, or from a directory that has one."""
    with usable(option):
        text = read_text(path / "checkpoint" if path.is_dir() else path)
        signed = str(parse_object(text).get("checkpoint")) if text.startswith("{") else text
        Checkpoint.of(signed)
    return signed


def describe(report: Report) -> str:
    facts = ", ".join(f"{name} {value}" for name, value in report.facts.items() if name not in _OF_PACK)
    subject = f"{report.kind} of {report.origin}" if report.origin else report.kind
    lines = [f"{report.verdict.upper()}: {subject}" + (f" ({facts})" if facts else "")]
    lines += [f"  {fault}" for fault in report.faults]
    if report.kind == "pack" and not report.faults:
        lines += _recomputed(report)
    lines += describe_dating(report)
    if report.verdict == "unauthenticated":
        lines.append(UNAUTHENTICATED)
    return "\n".join(map(printable, lines))


def describe_dating(report: Report) -> list[str]:
    lines = []
    for origin, facts in report.facts.get(FACT, {}).items():
        if not facts["fixed_until"]:
            lines.append(f"NOT WITNESSED: {origin}. Its operator could have rewritten it.")
            continue
        wait = timedelta(seconds=facts["longest_wait_seconds"])
        lines.append(
            f"The history of {origin} is fixed up to {facts['fixed_until']} "
            f"({facts['fixed_entries']:,} entries), by {', '.join(facts['witnesses'])}. "
            f"No entry was open to rewriting for longer than {wait}."
        )
        if facts.get("whole_period") is False:
            lines.append("  The rest of the period is NOT WITNESSED. Make the pack again once it has been.")
    return lines


def _recomputed(report: Report) -> list[str]:
    if not report.facts["recomputed"]:
        return ["Signed, and NOT RECOMPUTED: it holds no records, as packs of the first release did not."]
    held_to = report.facts["held_to_exports"]
    return [
        f"Recomputed from its records: {', '.join(report.facts['recomputed'])}. The other files are signed.",
        *(f"  {name}: {result}" for name, result in report.facts["results"].items()),
        f"Nothing that bears on it is left out of {', '.join(held_to)}."
        if held_to
        else "It holds every record that its log stored in the period. To check that it left out no earlier "
        "or late one, and none of the platform's, give --export.",
    ]


def export(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="Where to write it.")],
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Write the whole log, its signed checkpoint and the public key. For OCSF, see `events --format`."""
    with stockade.Client(operator=platform) as client, progress("Exporting") as show:
        head = client.audit.export(out, lambda count: show(f"Exporting: {count:,} entries"))
    signed = Checkpoint.of(head.checkpoint)
    record = {"directory": str(out), "origin": signed.origin, "entries": signed.size, "keys": head.keys}
    print_record(record, ("directory", "origin", "entries"), as_json)


def verify(
    path: Annotated[
        Path,
        typer.Argument(metavar="DIR", exists=True, help="An export, a pack or its zip, or a trace's JSON."),
    ],
    key: Keys = None,
    since: Annotated[
        Path | None,
        typer.Option(metavar="CHECKPOINT", help="A checkpoint that you kept, which the log must extend."),
    ] = None,
    exports: Annotated[
        list[Path] | None,
        typer.Option(
            "--export",
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="For a pack: a later export of a log that it relies on, to show that it left nothing out.",
        ),
    ] = None,
    policy_file: Annotated[
        Path | None,
        typer.Option("--policy", metavar="FILE", help="Which witnesses must vouch for it, and how many."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check evidence offline. Exits 0 if it is verified, 1 on a fault, 3 if no trusted key signed it."""
    trust = load_trust(key)
    with usable("--policy"):
        policy = Policy.parse(read_text(policy_file)) if policy_file else None
    if policy and policy.logs:
        trust = keys.Trust((*(trust.keys if key else ()), *policy.log_keys()), required=True)
    earlier = read_checkpoint(since, "--since") if since else None
    path = path.parent if path.name == EVENTS_FILE else path
    if exports and not is_pack(path):
        raise typer.BadParameter("Only a pack can be held to an export.", param_hint="--export")
    if path.is_dir() and not is_pack(path) and policy:
        with progress("Verifying"):
            report = verify_witnessed_export(path, trust, policy, earlier)
    elif path.is_dir() and not is_pack(path):
        report = check_export(path, trust, earlier)
    elif earlier:
        raise typer.BadParameter("Only a whole export can be held to a checkpoint.", param_hint="--since")
    elif is_pack(path):
        with progress("Recomputing"):
            report = verify_pack(path, trust, exports or (), policy)
    elif policy:
        raise typer.BadParameter("Only an export or a pack has cosignatures.", param_hint="--policy")
    else:
        report = _check_trace_file(path, trust)
    if as_json:
        print_json(report.to_json())
    else:
        print(describe(report))
        if report.verdict == "verified":
            print(
                NOT_PROVED
                + ("" if earlier or policy or report.kind != "export" else f"\n{NO_EARLIER_CHECKPOINT}")
            )
    raise typer.Exit(EXIT_CODES[report.verdict])


def check_export(directory: Path, trust: keys.Trust, since: str | None, draw: Draw | None = None) -> Report:
    with progress("Verifying") as show:

        def visit(entry: Entry) -> None:
            if entry.index % 10_000 == 0:
                show(f"Verifying: {entry.index:,} entries")
            if draw and entry.event:
                draw.offer(entry.index, entry.event)

        return verify_export(directory, trust, since=since, visit=visit)


def _check_trace_file(path: Path, trust: keys.Trust) -> Report:
    try:
        return verify_trace(parse_object(read_text(path)), trust)
    except VerificationError as error:
        report = Report("trace")
        report.fail("unreadable", f"{path} is not a trace: {error}")
        return report


def pin(
    key: Annotated[str, typer.Argument(help="A public key's text, or a file of keys such as log.pub.")],
    as_json: Json = False,
) -> None:
    """Trust a key from now on. Get it from the operator, not from the evidence that it is to check."""
    with usable("KEY"):
        pinned = [str(pinned) for pinned in keys.pin(keys.load_keys(key))]
    if as_json:
        print_json({"file": str(keys.pin_file()), "keys": pinned})
    else:
        print(printable("\n".join([f"{keys.pin_file()} now holds:", *pinned]), keep="\n"))
