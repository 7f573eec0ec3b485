"""Classifies a change, and decides whether it may pass."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from stockade_deploy.errors import DeployError
from stockade_deploy.gate import records
from stockade_deploy.gate.boundary import FILE, Boundary, touched
from stockade_deploy.gate.records import Record
from stockade_deploy.gate.repository import Commit, Diff, Repository

FORMAT = "stockade-gate/1"
DESCRIPTION = "description"


@dataclass
class Verdict:
    base: str
    head: str
    diff: str
    boundary: dict[str, list[str]]
    """The changed paths in each area of the boundary."""
    services: list[str]
    records: list[Record] = field(default_factory=list)
    emergencies: list[str] = field(default_factory=list)
    """The diffs that pass here as emergencies, with their tickets still owed."""
    tickets: dict[str, str] = field(default_factory=dict)
    """The tickets that this change gives for earlier emergencies, by diff."""
    problems: list[str] = field(default_factory=list)

    @property
    def classification(self) -> str:
        return "significant" if self.boundary else "routine"

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "classification": self.classification,
            "passed": not self.problems,
            **asdict(self),
        }


def approvals(reviews: str) -> dict[str, str]:
    """From GitHub's list of a pull request's reviews: who approves it now, and at which commit."""
    try:
        listed = json.loads(reviews)
        latest = {
            review["user"]["login"].lower(): review
            for page in listed
            for review in (page if isinstance(page, list) else [page])
            if review["user"] and review["state"] not in ("COMMENTED", "PENDING")
        }
        return {
            login: str(review["commit_id"])
            for login, review in latest.items()
            if review["state"] == "APPROVED"
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DeployError("The reviews are not the JSON list that GitHub gives for a pull request.") from None


class Gate:
    def __init__(
        self, repository: Repository, base: str, head: str, approved: dict[str, str] | None = None
    ) -> None:
        self._repository = repository
        self._base, self._head = base, head
        self._approved = approved
        # Both, so that a change cannot take a path off the map and alter it in one go.
        found = [(repository.read(commit, FILE), commit) for commit in (base, head)]
        self._maps = [Boundary.parse(raw, commit[:12]) for raw, commit in found if raw is not None]
        if not self._maps:
            raise DeployError(f"This repository has no committed {FILE}, which maps paths to the boundary.")

    def judge(self, description: str = "") -> Verdict:
        diff = self._repository.diff(self._base, self._head)
        services = touched((each.services for each in self._maps), diff.paths)
        verdict = Verdict(self._base, self._head, diff.digest, self._areas(diff), list(services))
        commits = self._repository.commits(f"{self._base}..{self._head}")
        offered = [record for commit in commits for record in records.parse(commit.message, commit.id)]
        offered += records.parse(description, DESCRIPTION)
        for part in self._parts(diff, offered):
            self._cover(verdict, part, offered)
        self._follow_up(verdict, offered)
        return verdict

    def _areas(self, diff: Diff) -> dict[str, list[str]]:
        return touched((each.areas for each in self._maps), diff.paths)

    def _parts(self, whole: Diff, offered: Sequence[Record]) -> list[Diff]:
        """The diffs that need a record: the whole or, where each has its own, the commits that make it up."""
        if not self._areas(whole):
            return []
        digests = {record.diff for record in offered}
        steps = self._repository.commits("--first-parent", f"{self._base}..{self._head}")
        if whole.digest not in digests and digests and steps[0].parent == self._base:
            parts = [diff for diff in map(self._own_diff, steps) if self._areas(diff)]
            if all(part.digest in digests for part in parts):
                return parts
        return [whole]

    def _own_diff(self, commit: Commit) -> Diff:
        return self._repository.diff(commit.parent or self._base, commit.id)

    def _cover(self, verdict: Verdict, diff: Diff, offered: Sequence[Record]) -> None:
        own = [record for record in offered if record.diff == diff.digest]
        verdict.records += own
        declared = any(record.states_emergency and record.source != DESCRIPTION for record in own)
        if not own:
            stale = " The one that it has is for another diff." if offered else ""
            verdict.problems.append(
                f"This change touches the boundary, and has no security impact record.{stale}"
            )
        elif declared:
            if not any(map(_closes, own)):
                verdict.emergencies.append(diff.digest)
        elif any(record.states_emergency for record in own):
            verdict.problems.append("An emergency is declared in a commit message, where history keeps it.")
        elif not any(record.states_impact for record in own):
            verdict.problems.append(
                f"Its record does not state the impact in {records.MIN_STATEMENT_CHARACTERS}+ characters."
            )
        self._check_approvers(verdict, own)

    def _check_approvers(self, verdict: Verdict, own: Sequence[Record]) -> None:
        for name in dict.fromkeys(name for record in own for name in record.approvers):
            if self._approved is None:
                verdict.problems.append(
                    f"A record names the approver {name}, and no reviews were given to confirm it."
                )
            elif name not in self._approved:
                verdict.problems.append(f"A record names the approver {name}, who has not approved.")
            elif not self._saw_this_change(self._approved[name], verdict.diff):
                verdict.problems.append(f"A record names the approver {name}, who approved another diff.")

    def _saw_this_change(self, approved: str, digest: str) -> bool:
        commit = self._repository.find(approved)
        return (
            commit is not None
            and self._repository.diff(self._repository.base(self._base, commit), commit).digest == digest
        )

    def _follow_up(self, verdict: Verdict, offered: Sequence[Record]) -> None:
        """After an emergency, only its ticket or another emergency passes."""
        earlier = self._repository.commits(
            "--regexp-ignore-case", "--grep=Security-Emergency:", "--grep=Security-Ticket:", self._base
        )
        history = [record for commit in earlier for record in records.parse(commit.message, commit.id)]
        closed = {record.diff for record in history if _closes(record)}
        for owed in history:
            if not (owed.diff and owed.states_emergency) or owed.diff in closed:
                continue
            closed.add(owed.diff)
            if given := [record for record in offered if record.diff == owed.diff and _closes(record)]:
                verdict.tickets[owed.diff] = given[-1].ticket
                verdict.records += given
                self._check_approvers(verdict, given)
            elif not verdict.emergencies:
                verdict.problems.append(
                    f"The emergency change {owed.source[:12]} is owed its ticket. Add a commit that says "
                    f"`Security-Diff: {owed.diff}`, `Security-Ticket:` and `Security-Impact:`."
                )


def _closes(record: Record) -> bool:
    return bool(record.ticket) and record.states_impact and record.source != DESCRIPTION
