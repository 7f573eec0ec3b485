"""Finding the answer to a question. A wrong answer is worse than none, so doubt means no match."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stockade.answers.library import Answer

SURE = 0.78
MARGIN = 0.08
MAX_QUESTION_CHARACTERS = 2000

_FILLER = set(
    """a about an and any are as at be been briefly by can company could currently describe did do does each
    explain for from has have how if in is it its kindly of on or organisation organization our place
    please product provide s service so that the their there these they this to us vendor was we what when
    where whether which while who will with would you your""".split()  # noqa: SIM905
)
_SAME = {
    "customer": "client tenant",
    "staff": "employee personnel admin administrator operator",
    "execute": "run ran running execution",
    "separate": "isolate isolation segregate segregation separation",
    "delete": "deletion erase erasure purge destroy destruction dispose disposal",
    "retain": "retention keep kept",
    "encrypt": "encryption",
    "egress": "outbound outgoing",
    "log": "logging trail",
    "scan": "scanning scanned",
    "vulnerability": "cve",
    "deny": "block",
    "hold": "held",
    "rotate": "rotation",
    "supplied": "provided submitted",
}
# These turn a yes into a no, or widen a claim, so a question and its match must agree on them.
_TURNING = set(
    """not no never nobody cannot without prevent prohibit forbid forbidden unable unencrypted except
    disable disallow restrict bar deny only every all always""".split()  # noqa: SIM905
)
_YES_OR_NO = re.compile(r"(is|are|do|does|did|can|could|has|have|will|would|was|were|may|must)\b", re.I)
_NUMBERING = re.compile(r"^\W*(?:(?:[A-Z&]{1,5}[-. ]?)?\d+[\d.]*[a-z]?|[a-z](?=[.)]))[.):]*\s+")
_INSTRUCTION = re.compile(r"\((?:y(?:es)?\s*/\s*no?)\)|\b(?:if (?:so|yes|no|not)\b|please\b)[^?]*$", re.I)


def _stem(word: str) -> str:
    word = re.sub(r"ie[sd]$", "y", word)
    return re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word)


_CANONICAL = {_stem(word): _stem(name) for name, words in _SAME.items() for word in words.split()}
_TURNING_STEMS = {_stem(word) for word in _TURNING}


def _core(question: str) -> str:
    """The question without its numbering, and without a closing "If so, please describe"."""
    text = _NUMBERING.sub("", " ".join(unicodedata.normalize("NFKC", question).split()))
    trimmed = _INSTRUCTION.sub("", text).strip()
    return trimmed or text


def _terms(question: str) -> frozenset[str]:
    text = re.sub("n['\u2019]t\\b", " not", _core(question).casefold())
    stems = (_stem(word) for word in re.findall(r"[^\W_]+", text) if word not in _FILLER)
    return frozenset(_CANONICAL.get(stem, stem) for stem in stems)


def is_yes_or_no(question: str) -> bool:
    return bool(_YES_OR_NO.match(_core(question)))


@dataclass(frozen=True)
class Match:
    answer: Answer
    asked_as: str
    score: float
    sure: bool


class Matcher:
    """Cosine similarity over words, each weighted by how few answers use it."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._known = [
            (answer, wording, _terms(wording)) for answer in answers for wording in answer.asked_as
        ]
        uses = Counter(term for answer in answers for term in set().union(*map(_terms, answer.asked_as)))
        self._weights = {term: math.log(1 + len(answers) / count) for term, count in uses.items()}
        self._unknown = math.log(1 + len(answers))

    def _length(self, terms: frozenset[str]) -> float:
        return math.hypot(*(self._weights.get(term, self._unknown) for term in sorted(terms)))

    def match(self, question: str) -> Match | None:
        terms = _terms(question[:MAX_QUESTION_CHARACTERS])
        scored = [
            (
                self._length(terms & known) ** 2 / (self._length(terms) * self._length(known)),
                answer,
                wording,
                known,
            )
            for answer, wording, known in self._known
            if terms & known
        ]
        if not scored:
            return None
        score, answer, wording, known = max(scored, key=lambda entry: entry[0])
        rival = max((entry[0] for entry in scored if entry[1] is not answer), default=0.0)
        # A word that this answer never uses may change the subject: "Are *laptops* encrypted at rest?"
        covered = terms <= frozenset().union(*(entry[3] for entry in scored if entry[1] is answer))
        same_way = terms & _TURNING_STEMS == known & _TURNING_STEMS
        sure = score >= SURE and score - rival >= MARGIN and covered and same_way
        return Match(answer, wording, round(score, 2), sure and len(question) <= MAX_QUESTION_CHARACTERS)
