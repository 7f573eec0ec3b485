"""Ranking answers by likeness of words. It suggests to a person, and never fills a cell."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stockade.answers.library import Answer
from stockade.answers.wording import plain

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
_NEGATING = re.compile(r"\b(?:not|no|never|cannot|without|unable|un\w+ed|prevent\w*|prohibit\w*)\b|n't\b")


def _stem(word: str) -> str:
    word = re.sub(r"ie[sd]$", "y", word)
    return re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word)


_CANONICAL = {_stem(word): _stem(name) for name, words in _SAME.items() for word in words.split()}


def _terms(question: str) -> frozenset[str]:
    words = re.findall(r"[^\W_]+", plain(question[:MAX_QUESTION_CHARACTERS]))
    stems = (_stem(word) for word in words if word not in _FILLER)
    return frozenset(_CANONICAL.get(stem, stem) for stem in stems)


def is_negated(question: str) -> bool:
    return bool(_NEGATING.search(plain(question)))


@dataclass(frozen=True)
class Match:
    answer: Answer
    asked_as: str
    score: float


class Matcher:
    """Cosine similarity over words, each weighted by how few answers use it."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._known = [(answer, wording) for answer in answers for wording in answer.asked_as]
        terms = [_terms(wording) for _, wording in self._known]
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, held in enumerate(terms):
            for term in held:
                self._holders[term].append(number)
        self._weights = {
            term: math.log(1 + len(answers) / len({self._known[number][0].id for number in numbers}))
            for term, numbers in self._holders.items()
        }
        self._unknown = math.log(1 + len(answers))
        self._lengths = [self._length(held) for held in terms]

    def _length(self, terms: frozenset[str]) -> float:
        return math.hypot(*(self._weights.get(term, self._unknown) for term in sorted(terms)))

    def rank(self, question: str, count: int = 3) -> list[Match]:
        terms = _terms(question)
        shared: dict[int, float] = defaultdict(float)
        for term in sorted(terms & self._weights.keys()):
            for number in self._holders[term]:
                shared[number] += self._weights[term] ** 2
        length, best = self._length(terms), dict[str, Match]()
        for number in sorted(shared, key=lambda number: -shared[number] / self._lengths[number]):
            answer, wording = self._known[number]
            score = round(shared[number] / self._lengths[number] / length, 2)
            best.setdefault(answer.id, Match(answer, wording, score))
            if len(best) == count:
                break
        return list(best.values())
