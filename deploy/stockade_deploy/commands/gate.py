"""`stockade gate`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from stockade.cli.output import Json, print_json, printable
from stockade.text import decode_text
from stockade_deploy.errors import DeployError
from stockade_deploy.gate import boundary, records
from stockade_deploy.gate.repository import Repository
from stockade_deploy.gate.verdict import Gate, Verdict, approvals

MAX_INPUT_BYTES = 16 << 20
LISTED_PATHS = 10


def _read(path: Path) -> str:
    with path.open("rb") as file:
        raw = file.read(MAX_INPUT_BYTES + 1)
    if len(raw) > MAX_INPUT_BYTES:
        raise DeployError(f"{path} is over {MAX_INPUT_BYTES} bytes.")
    return decode_text(raw, "replace").replace("\r\n", "\n")


def gate(
    base: Annotated[
        str | None,
        typer.Option(metavar="REF", help="By default the main branch or, on it, the last commit's parent."),
    ] = None,
    head: Annotated[
        str, typer.Option(metavar="REF", help="The change. Only what is committed counts.")
    ] = "HEAD",
    repo: Annotated[Path, typer.Option(metavar="DIR", help="The repository.")] = Path(),
    description: Annotated[Path | None, typer.Option(metavar="FILE", help="The pull request's text.")] = None,
    reviews: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its reviews, as GitHub's API lists them.")
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the result to this file, as a JSON line.")
    ] = None,
    codeowners: Annotated[
        str | None, typer.Option(metavar="OWNER", help="Instead, print a CODEOWNERS file for the boundary.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Classify a change by boundary.toml. A significant one fails without a security impact record."""
    if codeowners:
        print(
            boundary.Boundary.parse((repo / boundary.FILE).read_bytes(), str(repo)).codeowners(codeowners),
            end="",
        )
        return
    repository = Repository(repo)
    commit = repository.commit(head)
    checker = Gate(
        repository, repository.base(base, commit), commit, approvals(_read(reviews)) if reviews else None
    )
    verdict = checker.judge(_read(description) if description else "")
    result = verdict.to_json() | {"checked_at": datetime.now(UTC).isoformat(timespec="seconds")}
    if log:
        with log.open("a") as file:
            file.write(json.dumps(result) + "\n")
    if as_json:
        print_json(result)
    else:
        print("\n".join(map(printable, _describe(verdict))))
    raise typer.Exit(1 if verdict.problems else 0)


def _describe(verdict: Verdict) -> list[str]:
    word = "FAILED" if verdict.problems else "PASSED"
    lines = [
        f"{word}: {verdict.base[:12]}..{verdict.head[:12]} is {verdict.classification}",
        f"services: {', '.join(verdict.services) or 'none'}",
    ]
    for area, paths in verdict.boundary.items():
        more = f" and {len(paths) - LISTED_PATHS} more" if len(paths) > LISTED_PATHS else ""
        lines.append(f"{area}: {', '.join(paths[:LISTED_PATHS])}{more}")
    lines += verdict.problems
    if verdict.emergencies:
        lines.append("This is an emergency. No other change passes until a commit gives its ticket.")
    if verdict.boundary and not any(
        record.states_impact or record.states_emergency for record in verdict.records
    ):
        lines += [
            "",
            "Put this in a commit message or the pull request:",
            "",
            *records.template(verdict.diff).splitlines(),
        ]
    return lines
