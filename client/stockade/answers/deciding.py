"""What a question's answer is. Only a standard's id or a confirmed wording gives one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from stockade.answers import library
from stockade.answers.checks import OF_THE_SOFTWARE, Verdict
from stockade.answers.library import Answer
from stockade.answers.matching import Match, Matcher, is_negated
from stockade.answers.meaning import Embed, MeaningMatcher
from stockade.answers.questions import Question, Reply
from stockade.answers.records import Records
from stockade.answers.standards import Known, recognise
from stockade.answers.wording import is_yes_or_no, plain
from stockade.errors import InvalidRequest

Status = Literal["filled", "review", "company", "false", "answered"]

ALIKE = 0.6
"""An imported answer this like one that the records are against is held back for a person."""
FOR_THE_COMPANY = "only the company can answer"


@dataclass(frozen=True)
class Claim:
    """What would be written, and the entry whose checks must hold for that."""

    entry: Answer
    reply: Reply
    asked_as: str
    score: float = 1.0
    doubt: str = ""
    """Why a person must look at it first."""


@dataclass(frozen=True)
class Decision:
    status: Status
    outcome: str
    claim: Claim | None = None


def _reply(entry: Answer) -> Reply:
    owner = entry.owner
    if entry.checks and not owner:
        owner = "Shared CSP and CSC" if entry.customer else "CSP-owned"
    return Reply(entry.short, entry.text, entry.cell, owner, " ".join(entry.customer.split()))


class Knowledge:
    """A company's library, with Stockade's own behind it for the standard questions."""

    def __init__(
        self, answers: Sequence[Answer], records: Records | None, embed: Embed | None = None
    ) -> None:
        self.answers, self._records, self._embed = answers, records, embed
        self._bundled = {answer.id: answer for answer in library.load()}
        self._by_id = self._bundled | {answer.id: answer for answer in answers}
        self._by_words: dict[str, list[tuple[Answer, str]]] = defaultdict(list)
        for answer in answers:
            for wording in answer.asked_as:
                self._by_words[plain(wording)].append((answer, wording))
            other = self._by_id.get(answer.same_as)
            if answer.same_as and (not other or other.same_as):
                raise InvalidRequest(
                    f"{answer.id} is the same as {answer.same_as}, which has no answer of its own."
                )

    @cached_property
    def _everything(self) -> Matcher | MeaningMatcher:
        answers = list(self._by_id.values())
        return MeaningMatcher(answers, self._embed) if self._embed else Matcher(answers)

    @cached_property
    def _checked(self) -> Matcher:
        return Matcher([answer for answer in self._by_id.values() if answer.checks])

    def claim_of(self, entry: Answer, wording: str) -> Claim:
        if not entry.same_as:
            return Claim(entry, _reply(entry), wording)
        other = self._by_id[entry.same_as]
        changed = entry.when and entry.when != other.short
        doubt = f"{other.id} has changed from {entry.when} since this was confirmed" if changed else ""
        reply = replace(_reply(other), short=entry.short, text=f"{entry.text} {other.text}".strip())
        return Claim(other, reply, wording, doubt=doubt)

    def _standard_claim(self, known: Known, name: str) -> Claim:
        ours, theirs = self._bundled[known.answer], self._by_id[known.answer]
        checks = list(dict.fromkeys([*theirs.checks, *ours.checks, *known.checks]))
        entry = theirs.model_copy(update={"checks": checks, "customer": theirs.customer or ours.customer})
        reply = _reply(entry)
        reply = replace(reply, short=known.short, text=f"{known.note} {reply.text}".strip())
        if known.short == "NA":
            reply = replace(reply, owner="")
        changed = theirs.short != ours.short or theirs.company or theirs.same_as
        doubt = f"your library's {theirs.id} says something else than Stockade's" if changed else ""
        if "own-sign-in" in checks and self._by_id["single-sign-on"].answered:
            doubt = "your library has its own answer on single sign-on"
        return Claim(entry, reply, name, doubt=doubt)

    def _standard(self, ref: str, text: str) -> tuple[Known | None, Claim | None]:
        if not (found := recognise(ref, text)):
            return None, None
        standard, known = found
        name = f"{standard.framework} {standard.version} {ref}"
        return known, self._standard_claim(known, name) if known.answer else None

    def _confirmed(self, question: Question) -> tuple[Answer, Claim] | None:
        """The entry for this very place, else what was learned last, else a general one."""
        fitting = [
            (entry, wording)
            for entry, wording in self._by_words.get(plain(question.text), ())
            if entry.answered and entry.place in ("", question.place)
        ]
        if not fitting:
            return None
        entry, wording = max(reversed(fitting), key=lambda it: (bool(it[0].place), bool(it[0].origin)))
        claim = self.claim_of(entry, wording)
        if not entry.origin:
            if len({other.short for other, _ in fitting}) > 1:
                claim = replace(claim, doubt="the library has two different answers to it")
            if not (is_yes_or_no(wording) or entry.same_as):
                claim = replace(claim, reply=replace(claim.reply, short=None))
        return entry, claim

    def decide(self, question: Question) -> Decision:
        known, standard = self._standard(question.ref, question.text)
        if confirmed := self._confirmed(question):
            entry, claim = confirmed
            return self.objection(entry, claim, question.ref, question.text) or self._judge(
                claim, question.text
            )
        if known and standard and known.by == "platform":
            return self._judge(standard, question.text)
        if standard:
            return Decision("company", "the company must answer, and the platform has a part", standard)
        unanswered = [it for it, _ in self._by_words.get(plain(question.text), ()) if not it.answered]
        if known or unanswered:
            blank = self.claim_of(unanswered[0], question.text) if unanswered else None
            return Decision("company", FOR_THE_COMPANY, blank)
        return Decision("review", "to review")

    def _judge(self, claim: Claim, text: str) -> Decision:
        if not claim.entry.answered:
            return Decision("company", FOR_THE_COMPANY, claim)
        if claim.doubt:
            return Decision("review", f"to review ({claim.doubt})", claim)
        verdict = self._records.verdict(claim.entry, text) if self._records else None
        if verdict and verdict.status not in ("holds", "company"):
            status: Status = "false" if verdict.status == "false" else "review"
            return Decision(status, f"{verdict.status} here ({verdict.why})", claim)
        return Decision("filled", "filled", claim)

    def objection(self, entry: Answer, claim: Claim, ref: str, text: str) -> Decision | None:
        """What the records have against a person's answer to a question that the platform answers too."""
        if not self._records or (entry.checks and not entry.origin):
            return None
        known, standard = self._standard(ref, text)
        general = [
            (it, words) for it, words in self._by_words.get(plain(text), ()) if it.checks and it is not entry
        ]
        rivals = [standard] if standard else [self._worded(it, words, 1.0) for it, words in general]
        whole = not known or known.by == "platform"
        for rival in rivals:
            # Someone who has seen the objection may know of a safeguard outside the software.
            overruled = entry.origin != "imported" and OF_THE_SOFTWARE.issuperset(rival.entry.checks)
            if not overruled and (why := self._against(claim.reply, rival, text, whole)):
                return Decision("false", f"false here (the records contradict {_named(entry)}: {why})", claim)
        if entry.origin == "imported" and not (known or rivals):
            for match in self._checked.rank(text, 1):
                rival = self._worded(match.answer, match.asked_as, match.score)
                alike = match.score >= ALIKE and is_negated(text) == is_negated(match.asked_as)
                if alike and (why := self._against(claim.reply, rival, text, rival.reply.short == "No")):
                    return Decision(
                        "review", f"to review (the records may contradict {_named(entry)}: {why})", claim
                    )
        return None

    def _worded(self, entry: Answer, wording: str, score: float) -> Claim:
        return replace(self.claim_of(entry, wording), score=score)

    def _against(self, said: Reply, rival: Claim, text: str, whole: bool) -> str:
        """`whole`: the rival answers all of the question, so that its holding rules the opposite out."""
        assert self._records
        verdict = self._records.verdict(rival.entry, text)
        opposite = {said.short, rival.reply.short} == {"Yes", "No"}
        if verdict.status == "false" and not (opposite or said.short == "NA"):
            return "" if said.short == "No" and rival.reply.short is None else verdict.why
        # What is volunteered is unflattering, and a failing check does not make it less true.
        stands = verdict.status in ("holds", "stale") or rival.entry.volunteered
        if whole and opposite and not rival.doubt and stands:
            return f"by {rival.entry.id}, the answer is {rival.reply.short}"
        return ""

    def verdict(self, entry: Answer) -> Verdict:
        assert self._records
        wording = entry.asked_as[0]
        claim = self.claim_of(entry, wording)
        for asked in entry.asked_as if entry.answered else ():
            if objection := self.objection(entry, claim, entry.ref, asked):
                why = objection.outcome.partition("(")[2].removesuffix(")")
                return Verdict(entry.id, "false" if objection.status == "false" else "unverified", why)
        if claim.doubt:
            return Verdict(entry.id, "unverified", claim.doubt)
        verdict = self._records.verdict(claim.entry, wording if len(entry.asked_as) == 1 else "")
        return replace(verdict, id=entry.id)

    def closest(self, question: Question) -> Match | None:
        return next(iter(self._everything.rank(question.text, 1)), None)

    def candidates(self, question: Question, decision: Decision, count: int = 3) -> list[Claim]:
        """For a person to choose from, best first."""
        ranked = self._everything.rank(question.text, 4 * count)
        claims = [_offered(question, self._worded(it.answer, it.asked_as, it.score)) for it in ranked]
        best: dict[str, Claim] = {}
        for claim in [decision.claim, *claims]:
            if claim and claim.entry.answered:
                best.setdefault(claim.entry.id, claim)
        return list(best.values())[:count]

    def every_candidate(self, question: Question) -> Iterator[Claim]:
        for answer in self._by_id.values():
            for wording in answer.asked_as:
                yield _offered(question, self.claim_of(answer, wording))


def _offered(question: Question, claim: Claim) -> Claim:
    return claim if question.closed else replace(claim, reply=replace(claim.reply, short=None))


def _named(entry: Answer) -> str:
    return f"the answer from {entry.source}" if entry.source else entry.id
