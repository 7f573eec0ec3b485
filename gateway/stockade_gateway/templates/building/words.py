"""Quotes, escapes and variables in a Dockerfile's arguments."""

import re
from collections.abc import Mapping

from stockade_gateway.templates.building.failure import BuildFailed

MAX_LENGTH = 128 << 10
_MAX_NESTING = 16
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OPERATOR = re.compile(r"\}|:?[-+?]|##?|%%?|//?")
_MAX_MATCHED = 1024
_MAX_PATTERN = 128


def split_words(text: str, variables: Mapping[str, str], escape: str = "\\") -> list[str]:
    """Split at spaces that are not quoted. A variable's value is never split."""
    reader = _Reader(text, variables, escape)
    words = []
    while reader.skip_spaces():
        words.append(reader.until(" \t"))
    return words


def expand(text: str, variables: Mapping[str, str], escape: str = "\\") -> str:
    return _Reader(text, variables, escape).until("")


def expand_document(text: str, variables: Mapping[str, str]) -> str:
    """In a here-document, quotes are plain text."""
    return _Reader(text, variables, "\\").until("", has_quotes=False)


def _edited(value: str, operator: str, pattern: str, replacement: str) -> str:
    """As a shell does, with the wildcards * and ?."""
    if len(value) > _MAX_MATCHED or len(pattern) > _MAX_PATTERN:
        raise BuildFailed(f"A pattern can have {_MAX_PATTERN} characters, and its variable {_MAX_MATCHED}.")
    step = -1 if operator[0] == "%" else 1  # A suffix is a prefix of the reversed text.
    first, *others = (re.escape(part).replace("\\?", ".") for part in pattern[::step].split("*"))
    # Only the last star may backtrack, so that no pattern takes exponential time.
    middle = "".join(f"(?>.*?{part})" for part in others[:-1])
    last = (".*?" if operator in ("#", "%") else ".*") + others[-1] if others else ""
    expression = re.compile(first + middle + last, re.DOTALL)
    if operator[0] == "/":
        count = 1 if operator == "/" else 0
        return expression.sub(lambda match: replacement if match[0] else "", value, count=count)
    match = expression.match(value[::step])
    return value[::step][match.end() if match else 0 :][::step]


class _Reader:
    def __init__(self, text: str, variables: Mapping[str, str], escape: str) -> None:
        self._text, self._variables, self._escape = text, variables, escape
        self._at = 0
        self._expanded = 0

    def skip_spaces(self) -> bool:
        while self._peek() in (" ", "\t"):
            self._at += 1
        return bool(self._peek())

    def until(self, stops: str, depth: int = 0, *, quoted: bool = False, has_quotes: bool = True) -> str:
        parts = []
        while (character := self._peek()) and character not in stops:
            self._at += 1
            if character == "$":
                parts.append(self._variable(depth))
            elif character == self._escape and (not quoted or self._peek() in ('"', "$", self._escape)):
                parts.append(self._peek())
                self._at += 1
            elif character == '"' and has_quotes:
                parts.append(self.until('"', depth, quoted=True))
                self._close('"')
            elif character == "'" and has_quotes and not quoted:
                end = self._text.find("'", self._at)
                parts.append(self._text[self._at : end])
                self._at = end if end >= 0 else len(self._text)
                self._close("'")
            else:
                parts.append(character)
        return "".join(parts)

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _close(self, character: str) -> None:
        if self._peek() != character:
            raise BuildFailed(f"A closing {character} is missing.")
        self._at += 1

    def _match(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _variable(self, depth: int) -> str:
        if self._peek() == "{":
            self._at += 1
            value = self._braced(depth)
        else:
            name = self._match(_NAME)
            value = self._variables.get(name, "") if name else "$"
        self._count(len(value))
        return value

    def _count(self, length: int) -> None:
        self._expanded += length
        if self._expanded > MAX_LENGTH:
            raise BuildFailed(f"Its variables expand to more than {MAX_LENGTH} characters.")

    def _braced(self, depth: int) -> str:
        name, operator = self._match(_NAME), self._match(_OPERATOR)
        if not (name and operator):
            raise BuildFailed("After ${ come a name and then }, or one of :- :+ :? # ## % %% / //.")
        value = self._variables.get(name)
        if operator == "}":
            return value or ""
        if depth == _MAX_NESTING:
            raise BuildFailed(f"Variables can nest {_MAX_NESTING} deep.")
        word, replacement = self.until("/}" if operator[0] == "/" else "}", depth + 1), ""
        if self._peek() == "/":
            self._at += 1
            replacement = self.until("}", depth + 1)
        self._close("}")
        if operator[0] in "#%/":
            self._count(len(value or "") * max(1, len(replacement)))
            return _edited(value or "", operator, word, replacement)
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return word if is_set else ""
        if operator.endswith("?") and not is_set:
            raise BuildFailed(f"{name} is not set. {word}".strip())
        return (value or "") if is_set else word
