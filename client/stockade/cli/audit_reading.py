"""`stockade audit events`, `trace`, `sample`, `checkpoint` and `proof`."""

import json
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import stockade
from stockade.cli.audit_checking import Keys, Platform, check_export, describe, load_trust, read_checkpoint
from stockade.cli.output import Json, note, print_json, print_record, print_table, printable
from stockade.cli.window import From, To
from stockade_evidence.report import EXIT_CODES
from stockade_evidence.sample import MAX_COUNT, Draw
from stockade_evidence.trace import verify_trace

Document = dict[str, Any]
FOLLOW_SECONDS = 1.0
_ROW = "{:24}  {:24}  {:25}  {:16}  {}"


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    OCSF = "ocsf"


def events(
    resource: Annotated[str | None, typer.Option(metavar="ID", help="Only this resource's.")] = None,
    event: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name, or 'sandbox.*'.")] = None,
    request: Annotated[str | None, typer.Option(metavar="ID", help="Only this request's.")] = None,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="An actor's name or id.")] = None,
    start: From = None,
    end: To = None,
    everything: Annotated[bool, typer.Option("--all", help="Metrics and HTTP requests too.")] = False,
    last: Annotated[int | None, typer.Option("--last", "-n", min=1, help="Only the newest N.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on as events arrive.")] = False,
    format: Annotated[
        Format, typer.Option(help="jsonl and ocsf print one event on each line.")
    ] = Format.TABLE,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """List events in the order of the log."""
    search: Document = {
        "resource": resource,
        "event": event or (),
        "request": request,
        "actor": actor,
        "start": start,
        "end": end,
        "retention": "all" if everything else (),
        "format": "ocsf" if format is Format.OCSF else "stockade",
    }
    with stockade.Client(operator=platform) as client:
        found = _search(client, search, last, follow)
        if as_json and not follow:
            _print_array(found)
        elif as_json or format is not Format.TABLE:
            for item in found:
                print(json.dumps(item, separators=(",", ":")), flush=follow)
        else:
            _print_events(found, flush=follow)


def _search(
    client: "stockade.Client", search: Document, last: int | None, follow: bool
) -> Iterator[Document]:
    found: Iterable[Document] = client.audit.events(**search, newest_first=bool(last), limit=last)
    if last:
        found = reversed(list(found))
    after = None
    while True:
        for item in found:
            after = item.get("unmapped", item)["log"]["index"]
            yield item
        if not follow:
            return
        time.sleep(FOLLOW_SECONDS)
        found = client.audit.events(**search, after=after)


def _print_array(items: Iterable[Document]) -> None:
    """One JSON array, without holding it in memory."""
    opening = "["
    for item in items:
        print(f"{opening}\n{json.dumps(item)}", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_events(items: Iterable[Document], flush: bool = False) -> None:
    print(_ROW.format("TIME", "EVENT", "RESOURCE", "ACTOR", "OUTCOME"), flush=flush)
    for item in items:
        if "event" not in item:
            header = item["log"]["header"]
            print(printable(_ROW.format(header["occurred_at"], "(erased)", "-", "-", header["event_id"])))
            continue
        outcome, actor = item["outcome"], item["actor"]
        facts = [outcome["status"], outcome["reason"]]
        if outcome["exit_code"] is not None:
            facts.append(f"exit {outcome['exit_code']}")
        if item["event"] == "sandbox.created":
            facts.append(item.get("isolation", {}).get("boundary"))
        who = actor["subject"] or actor["id"] or actor["type"]
        cells = (item["occurred_at"], item["event"], item["resource"]["id"] or "-", who)
        print(printable(_ROW.format(*cells, ", ".join(filter(None, facts)))), flush=flush)


def trace(
    id: Annotated[str, typer.Argument(metavar="ID", help="A sandbox, snapshot, request or event.")],
    key: Keys = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Reconstruct one execution, and check its proofs. `verify` checks the JSON again offline."""
    trust = load_trust(key)
    with stockade.Client(operator=platform) as client:
        document = client.audit.trace(id.strip())
    report = verify_trace(document, trust)
    if as_json:
        print_json(document)
    elif not report.faults:
        if document["summary"]:
            story = _story(document["summary"])
            print_record(story, list(story))
            print()
        _print_events(document["events"])
        if document["truncated"]:
            print(
                "This history is long, so only its two ends are shown. `stockade audit events` lists it all."
            )
        print()
    (note if as_json else print)(describe(report))
    if report.faults:
        raise typer.Exit(EXIT_CODES["failed"])


def _story(summary: Document) -> dict[str, object]:
    actor, image, isolation = (summary[name] or {} for name in ("actor", "image", "isolation"))
    ended, deletion = summary["ended"], summary["deletion"]
    address = f" from {actor['source_ip']}" if actor.get("source_ip") else ""
    return {
        "sandbox": summary["sandbox_id"],
        "created": summary["created_at"] or "no record",
        "by": actor and f"{actor['subject']} ({actor['type']} {actor['id']}){address}",
        "request": summary["request_id"],
        "template": image.get("template"),
        "generation": image.get("generation"),
        "hosts": summary["hosts"],
        "boundary": isolation.get("boundary"),
        "egress": ", then ".join(str(step["policy"]) for step in summary["egress_policies"]),
        "descends from": " <- ".join(str(a["sandbox_id"] or a["snapshot_id"]) for a in summary["ancestors"]),
        "ended": f"{ended['at']}, {ended['reason']}, after {ended['lifetime_ms']} ms"
        if ended
        else "no record",
        "deletion": f"{deletion['at']}, receipt {deletion['receipt'].get('deletion_id')}"
        if deletion
        else "no receipt",
    }


def sample(
    seed: Annotated[str, typer.Option(help="Any text. Choose it after you have the checkpoint.")],
    start: From = None,
    end: To = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=MAX_COUNT, help="How many to draw.")] = 25,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Pins the population. By default the newest.")
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Verify this export and draw from it, offline."),
    ] = None,
    key: Keys = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Draw executions at random. The same window, checkpoint and seed always give the same ones."""
    start, end = start or datetime.fromtimestamp(0, UTC), end or datetime(9000, 1, 1, tzinfo=UTC)
    pinned = read_checkpoint(checkpoint, "--checkpoint") if checkpoint else None
    if export:
        try:
            draw = Draw(pinned or read_checkpoint(export, "--export"), start, end, count, seed)
        except ValueError as error:
            raise typer.BadParameter(f"{error}.") from None
        report = check_export(export, load_trust(key), pinned, draw)
        note(describe(report))
        if report.verdict != "verified":
            raise typer.Exit(EXIT_CODES[report.verdict])
        document = draw.document()
    else:
        with stockade.Client(operator=platform) as client:
            document = client.audit.sample(start, end, seed=seed, count=count, checkpoint=pinned)
    if as_json:
        print_json(document)
        return
    rows = [row | {"actor": row["actor"]["subject"]} | (row["image"] or {}) for row in document["sample"]]
    print_table(rows, ("sandbox_id", "occurred_at", "actor", "template", "event_id"))
    origin, size = document["checkpoint"].split("\n")[:2]
    note(f"{len(rows)} of {document['population']} executions, among the first {size} entries of {origin}.")


def checkpoint(platform: Platform = False, as_json: Json = False) -> None:
    """Print the log's signed checkpoint. Keep it: `verify --since` holds any later export to it."""
    with stockade.Client(operator=platform) as client:
        head = client.audit.checkpoint()
    if as_json:
        print_json(head)
    else:
        print(printable(head.checkpoint, keep="\n"), end="")


def proof(
    event_id: Annotated[str, typer.Argument(metavar="EVENT_ID")],
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Print one event's inclusion proof as a C2SP .tlog-proof. The JSON holds the entry too."""
    with stockade.Client(operator=platform) as client:
        document = client.audit.prove_inclusion(event_id.strip())
    if as_json:
        print_json(document)
    else:
        print(printable(document["proof"], keep="\n"), end="")
