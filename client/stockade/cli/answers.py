"""`stockade answers`."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client, InvalidRequest
from stockade.answers import checks, filling, library
from stockade.cli.evidence import Platform
from stockade.cli.output import Json, note, print_json, print_table, progress

OWN_LIBRARY = Path(library.BUNDLED.name)

app = typer.Typer(help="Check the answer library against this install, and fill questionnaires from it.")
Library = Annotated[
    Path | None,
    typer.Option(
        "--library", exists=True, dir_okay=False, help=f"By default ./{OWN_LIBRARY}, else Stockade's own."
    ),
]


def _chosen(given: Path | None) -> Path:
    return given or (OWN_LIBRARY if OWN_LIBRARY.exists() else library.BUNDLED)


def _facts(platform: bool) -> checks.Facts:
    with Client(operator=platform) as client, progress("Reading the install's records"):
        return client.evidence.assessment()


def _verdicts(path: Path, facts: checks.Facts, stale_days: int = checks.STALE_DAYS) -> list[checks.Verdict]:
    today = datetime.now(UTC).date()
    return [checks.verify(answer, facts, path, today, stale_days) for answer in library.load(path)]


@app.command()
def init() -> None:
    """Copy Stockade's library here, to add the answers that only your company can give."""
    with OWN_LIBRARY.open("xb") as copy:
        copy.write(library.BUNDLED.read_bytes())
    note(f"Wrote {OWN_LIBRARY}. Fill in `answer` where it says `company: true`.")


@app.command()
def verify(
    given: Library = None,
    stale_days: Annotated[
        int, typer.Option(min=0, max=36500, help="When an answer is too old.")
    ] = checks.STALE_DAYS,
    update: Annotated[bool, typer.Option(help="Date today the answers whose checks all hold.")] = False,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Check each answer against the last 30 days of records. Exits 1 if one is false or stale."""
    path = _chosen(given)
    if update and path.resolve() == library.BUNDLED.resolve():
        raise InvalidRequest("Stockade's own library is not changed. Run `stockade answers init` for a copy.")
    facts = _facts(platform)
    verdicts = _verdicts(path, facts, stale_days)
    if update:
        library.stamp(
            path, {v.id for v in verdicts if v.status == "holds" or v.only_old}, datetime.now(UTC).date()
        )
        verdicts = _verdicts(path, facts, stale_days)
    print_table(
        [{"id": v.id, "status": v.status, "why": v.why} for v in verdicts], ("id", "status", "why"), as_json
    )
    raise typer.Exit(any(verdict.status in ("false", "stale") for verdict in verdicts))


@app.command()
def fill(
    sheet: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An xlsx or CSV questionnaire.")],
    out: Annotated[Path | None, typer.Option(help="By default NAME-filled beside the sheet.")] = None,
    given: Library = None,
    check: Annotated[
        bool, typer.Option("--verify/--no-verify", help="Use only answers that hold here.")
    ] = True,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Write a filled copy of a questionnaire, and show the match for each row. Read it before you send it."""
    target = out or sheet.with_stem(f"{sheet.stem}-filled")
    if target.exists() and (out is None or target.samefile(sheet)):
        raise InvalidRequest(f"{target} exists, and may hold your own edits. Name another file with --out.")
    path = _chosen(given)
    verdicts = _verdicts(path, _facts(platform)) if check else []
    withheld = {
        v.id: f"{v.status} here ({v.why})" for v in verdicts if v.status in ("false", "unverified", "stale")
    }
    filled = filling.fill(sheet, library.load(path), withheld)
    target.write_bytes(filled.content)
    rows = [asdict(row) for row in filled.rows]
    if as_json:
        print_json({"file": target, "verified": check, "rows": rows, "skipped_sheets": filled.skipped_sheets})
        return
    shown = [row | {"question": row["question"][:60]} for row in rows]
    print_table(shown, ("sheet", "row", "question", "match", "score", "outcome"))
    if filled.skipped_sheets:
        note(f"No questions were found on: {', '.join(filled.skipped_sheets)}.")
    unchecked = "" if check else " The answers were NOT checked against an install."
    note(f"Filled {sum(row.filled for row in filled.rows)} of {len(rows)} rows in {target}.{unchecked}")
