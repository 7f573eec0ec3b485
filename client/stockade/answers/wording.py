"""What makes two questions the same: every word, whatever the case, spacing and numbering."""

import hashlib
import re
import unicodedata
from typing import Literal

Short = Literal["Yes", "No", "NA"]
OPPOSITE: dict[Short | None, Short] = {"Yes": "No", "No": "Yes"}

_CLOSED = "is|are|do|does|did|can|could|has|have|will|would|was|were|may|must|should|shall"
_OPENER = f"{_CLOSED}|what|which|who|whom|when|where|why|how|describe|explain|list|provide|please|if"
# "SOC2: Do you hold a report?" is not "SOC1: Do you hold a report?", so such a name is no number.
_NAME = r"soc|iso|tls|ssl|aes|des|sha|md|rsa|fips|pci|nist|ipv|http"
_NUMBER = (
    rf"(?:(?:question|q|no\.|item|#) ?|(?!(?:{_NAME})[^a-z])[a-z&]{{1,5}}(?:[-._]|- )?)?"
    r"\d{1,4}(?:[.-]\d{1,3})*(?:\.?[a-z]|\([a-z]\))?"
)
_NUMBERING = re.compile(
    rf"[-*•·] ?|[(\[]?(?:{_NUMBER}|[a-z]|[ivx]{{2,4}})(?:\.?[)\]:] ?|\. | - )"
    rf"|{_NUMBER}(?: |\.)(?=(?:{_OPENER})\b)"
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "\u00ad\u200b\ufeff")
_SHORTS: dict[str, Short] = {
    **dict.fromkeys(("yes", "y"), "Yes"),
    **dict.fromkeys(("no", "n"), "No"),
    **dict.fromkeys(("na", "n/a", "n.a", "not applicable"), "NA"),
}
_LEANS = re.compile(
    r"^(?:if|and|or)\b|\b(?:this|these|those|it|they|them|above|previous|preceding|such)\b"
    r"|^(?:is|are) (?:the \w+|policies)(?: and \w+)? \w+ed\b"
)


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold().split())


def plain(question: str) -> str:
    text = _tidy(question)
    if numbering := _NUMBERING.match(text):
        text = text[numbering.end() :]
    return text.strip().rstrip(" ?*.:")


def digest(question: str) -> str:
    """Stands for a wording that may not be copied. The standards' files hold these, so it cannot change."""
    return hashlib.sha256(plain(question).encode(errors="replace")).hexdigest()[:16]


def is_numbered(text: str) -> bool:
    return bool(_NUMBERING.match(_tidy(text)))


def is_number(text: str) -> bool:
    """Whether a cell holds only a question's number or id."""
    return bool(re.fullmatch(rf"{_NUMBER}[.)]?", _tidy(text)))


def is_yes_or_no(question: str) -> bool:
    return bool(re.match(rf"(?:{_CLOSED})\b", plain(question)))


def asks(text: str) -> bool:
    return "?" in text or bool(re.match(rf"(?:{_OPENER})\b", plain(text)))


def leans_on_others(question: str) -> bool:
    """Whether it means something else in another place, as "If so, how often?" does."""
    text = re.sub(r"\?.*", "", plain(question))
    return len(text.split()) < 4 or bool(_LEANS.search(text))


def short_of(text: str) -> Short | None:
    """What a cell says, if it says only yes, no or not applicable."""
    return _SHORTS.get(_tidy(text).rstrip("."))


def leading_short(text: str) -> Short | None:
    """The same for "Yes, by TLS", but not for "No data is kept"."""
    return short_of(re.split(r"[,.:;(\n]|\s[-\u2013\u2014]", text.strip(), maxsplit=1)[0])
