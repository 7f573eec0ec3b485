"""A review in the terminal: one question at a time, settled by one key."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

import typer

from stockade.answers.learning import Open, Source, accepted, own_word
from stockade.answers.library import Answer
from stockade.answers.questions import Reply
from stockade.answers.review_sheet import described
from stockade.answers.wording import OPPOSITE, short_of
from stockade.cli.output import note
from stockade.errors import InvalidRequest


def review(items: Sequence[Open], source: Source) -> Iterator[Answer]:
    """Each answer as it is confirmed, so that stopping loses none."""
    try:
        for number, item in enumerate(items, 1):
            question = item.question
            where = f"{question.grid.name}, {question.ref or f'row {question.row + 1}'}"
            note(
                f"\n[{number}/{len(items)}] {where}: {item.decision.outcome}\n{_wrapped(question.text, '')}\n"
            )
            for rank, claim in enumerate(item.candidates, 1):
                note(f"  {rank}. {_wrapped(described(claim), '     ').lstrip()}")
            if answer := _settle(item, source):
                yield answer
    except (EOFError, KeyboardInterrupt):
        return


def _wrapped(text: str, indent: str) -> str:
    width = max(40, min(shutil.get_terminal_size().columns, 110))
    lines = (
        textwrap.fill(line, width, initial_indent=indent, subsequent_indent=indent)
        for line in text.split("\n")
    )
    return "\n".join(lines)


def _line(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    return input().strip()


def _key(prompt: str) -> str:
    note(prompt)
    return (typer.getchar() if sys.stdin.isatty() else input().strip()).casefold()


def _settle(item: Open, source: Source) -> Answer | None:
    chosen = 0
    while True:
        claim = item.candidates[chosen] if item.candidates else None
        keys = ["[e]dit", "[s]kip", "[q]uit"]
        if claim:
            short = claim.reply.short
            flip = [f"[f]lip it to {OPPOSITE[short]}"] if short in OPPOSITE else []
            choose = [f"[1-{len(item.candidates)}] choose"] if item.candidates[1:] else []
            keys = [f"[a]ccept {chosen + 1}{f' as {short}' if short else ''}", *flip, *choose, *keys]
        key = _key(f"\n{', '.join(keys)}")
        if key == "q":
            raise EOFError
        if key == "s":
            return None
        if key in map(str, range(1, len(item.candidates) + 1)):
            chosen = int(key) - 1
        elif key == "e" and (reply := _typed(item)):
            return own_word(item.question, reply, source)
        elif key in ("a", "f") and claim:
            try:
                return accepted(item.question, claim, source, flip=key == "f")
            except InvalidRequest as error:
                note(error.message)


def _typed(item: Open) -> Reply | None:
    said = _line("Yes, No, N/A, or Enter for none: ") if item.question.closed else ""
    text = _line("Your answer: ")
    return Reply(short_of(said), text, "" if short_of(said) else said) if said or text else None
