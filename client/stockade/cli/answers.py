"""`stockade answers`."""

import shlex
from dataclasses import asdict
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from stockade import Client, InvalidRequest
from stockade.answers import checks, filling, learning, library, meaning, review_sheet, saving
from stockade.answers.deciding import Knowledge
from stockade.answers.records import Records, Window
from stockade.cli import answers_review
from stockade.cli.evidence import Platform
from stockade.cli.output import Json, note, print_json, print_table, progress
from stockade.cli.window import From, To

OWN_LIBRARY = Path(library.BUNDLED.name)

app = typer.Typer(help="Check the answer library against this install, and fill questionnaires from it.")
Library = Annotated[
    Path | None,
    typer.Option(
        "--library", exists=True, dir_okay=False, help=f"By default ./{OWN_LIBRARY}, else Stockade's own."
    ),
]
Sheet = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="An xlsx, docx or CSV questionnaire.")
]
Check = Annotated[
    bool, typer.Option("--verify/--no-verify", help="Hold answers against the install's records.")
]


def _today() -> date:
    return datetime.now(UTC).date()


def _chosen(given: Path | None) -> Path:
    return given or (OWN_LIBRARY if OWN_LIBRARY.exists() else library.BUNDLED)


def _to_change(given: Path | None) -> Path:
    """The company's own library, which is made if there is none."""
    if not (given or OWN_LIBRARY.exists()):
        init()
    path = given or OWN_LIBRARY
    if path.resolve() == library.BUNDLED.resolve():
        raise InvalidRequest("Stockade's own library is not changed. Run `stockade answers init` for a copy.")
    return path


def _records(path: Path, platform: bool, window: Window, stale_days: int = checks.STALE_DAYS) -> Records:
    def fetch(start: datetime | None, end: datetime | None) -> checks.Facts:
        with Client(operator=platform) as client, progress("Reading the install's records"):
            webhooks = list(client.audit.events(event=("webhook.created", "webhook.deleted"), end=end))
            return client.evidence.assessment(start, end) | {"webhooks": webhooks}

    return Records(fetch, path, window, stale_days)


def _refuse_to_replace(target: Path, *kept: Path) -> None:
    if target.exists() and (not kept or any(target.samefile(path) for path in kept)):
        raise InvalidRequest(f"{target} exists, and may hold your own edits. Name another file.")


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
    start: From = None,
    end: To = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Check each answer against the last 30 days of records. Exits 1 if one is false or stale."""
    path = _to_change(_chosen(given)) if update else _chosen(given)
    records = _records(path, platform, (start, end), stale_days)

    def judged() -> list[checks.Verdict]:
        knowledge = Knowledge(library.load(path), records)
        return [knowledge.verdict(answer) for answer in knowledge.answers]

    verdicts = judged()
    if update:
        saving.stamp(path, {v.id for v in verdicts if v.status == "holds" or v.only_old}, _today())
        verdicts = judged()
    print_table(
        [{"id": v.id, "status": v.status, "why": v.why} for v in verdicts], ("id", "status", "why"), as_json
    )
    raise typer.Exit(any(verdict.status in ("false", "stale") for verdict in verdicts))


@app.command()
def fill(
    sheet: Sheet,
    out: Annotated[Path | None, typer.Option(help="By default NAME-filled beside the sheet.")] = None,
    given: Library = None,
    check: Check = True,
    start: From = None,
    end: To = None,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Write a copy of a questionnaire with the answers that are certain. Read it before you send it."""
    target, path = out or sheet.with_stem(f"{sheet.stem}-filled"), _chosen(given)
    _refuse_to_replace(target, *((sheet, path) if out else ()))
    questionnaire = filling.Questionnaire(sheet)
    knowledge = Knowledge(library.load(path), _records(path, platform, (start, end)) if check else None)
    decisions = questionnaire.decide(knowledge)
    target.write_bytes(questionnaire.filled(decisions))
    rows, skipped = (
        [asdict(row) for row in questionnaire.rows(decisions, knowledge)],
        questionnaire.skipped_sheets,
    )
    if as_json:
        counts = filling.counts(decisions)
        print_json(
            {"file": target, "verified": check, "summary": counts, "rows": rows, "skipped_sheets": skipped}
        )
        return
    shown = [row | {"question": row["question"][:60]} for row in rows]
    print_table(shown, ("sheet", "row", "id", "question", "match", "short", "outcome"))
    if skipped:
        note(f"Nothing is to be answered on: {', '.join(skipped)}.")
    note(f"Wrote {target}.{'' if check else ' The answers were NOT checked against an install.'}")
    if any(decision.status in ("review", "company") for decision in decisions):
        note(f"To go through the open questions: stockade answers review {shlex.quote(str(sheet))}")
    note(filling.summary(decisions))


@app.command()
def review(
    sheet: Sheet,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE.xlsx", help="Write the review as a workbook, to do in Excel.")
    ] = None,
    apply: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.xlsx", exists=True, dir_okay=False, help="Take the decisions of such a workbook."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="Also rank by meaning, with a local model: a folder, or Xenova/all-MiniLM-L6-v2."),
    ] = None,
    given: Library = None,
    check: Check = True,
    start: From = None,
    end: To = None,
    platform: Platform = False,
) -> None:
    """Go through a questionnaire's open questions. What you confirm goes into the library."""
    if export and apply:
        raise typer.BadParameter("Give --export or --apply, not both.")
    questionnaire, source = filling.Questionnaire(sheet), learning.Source(sheet.name, _today())
    path = _chosen(given) if export else _to_change(given)
    records = _records(path, platform, (start, end)) if check else None
    knowledge = Knowledge(library.load(path), records, meaning.load_model(model) if model else None)
    items = learning.open_questions(questionnaire, knowledge)
    if export:
        _refuse_to_replace(export)
        export.write_bytes(review_sheet.write(items))
        note(f"Wrote {len(items)} open questions to {export}. Decide them, then give it to --apply.")
    elif apply:
        settled = {it.place for it in questionnaire.questions} - {item.question.place for item in items}
        saving.add(path, answers := review_sheet.read(apply, items, settled, knowledge, source))
        note(f"Confirmed {len(answers)} answers in {path}.")
    else:
        confirmed = 0
        for answer in answers_review.review(items, source):
            saving.add(path, [answer])
            confirmed += 1
        note(f"\nConfirmed {confirmed} answers in {path}.")
    decisions = questionnaire.decide(Knowledge(library.load(path), records))
    note(f"Filling it now would give:\n{filling.summary(decisions)}")


@app.command("import")
def import_(
    sheet: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A questionnaire that your company completed.")
    ],
    day: Annotated[
        datetime | None,
        typer.Option("--date", formats=["%Y-%m-%d"], help="When it was answered; today by default."),
    ] = None,
    given: Library = None,
    check: Check = True,
    platform: Platform = False,
    as_json: Json = False,
) -> None:
    """Take a completed questionnaire into the library, and flag what the records contradict."""
    source = learning.Source(sheet.name, day.date() if day else _today())
    if source.day > _today() + timedelta(1):
        raise typer.BadParameter("It is in the future.", param_hint="--date")
    questionnaire, path = filling.Questionnaire(sheet), _chosen(given)
    known = library.load(path)
    answers = learning.imported(questionnaire, source, known)
    knowledge = Knowledge(known, _records(path, platform, (None, None)) if check else None)
    verdicts = [(answer, knowledge.verdict(answer)) for answer in answers] if check else []
    saving.add(path := _to_change(given), answers)
    flagged = [
        {"id": answer.ref or answer.id, "question": answer.asked_as[0], "status": it.status, "why": it.why}
        for answer, it in verdicts
        if it.status != "company"
    ]
    if as_json:
        print_json({"library": path, "verified": check, "imported": len(answers), "flagged": flagged})
        return
    if flagged:
        shown = [row | {"question": row["question"][:60]} for row in flagged]
        print_table(shown, ("id", "question", "status", "why"))
    left = len(questionnaire.questions) - len(answers)
    checked = f"{len(flagged)} are flagged, and will not be filled" if check else "They were NOT checked"
    note(
        f"Imported {len(answers)} answers into {path}. {checked}.\n"
        f"Left out {left} questions that are blank, or that the library has a later answer to."
    )
