"""Ranking answers by meaning as well as by words, with an embedding model that runs on this machine."""

import math
import os
from collections.abc import Callable, Sequence
from operator import mul
from pathlib import Path

from stockade.answers.library import Answer
from stockade.answers.matching import MAX_QUESTION_CHARACTERS, Match, Matcher
from stockade.answers.wording import plain
from stockade.errors import InvalidRequest

Embed = Callable[[str], Sequence[float]]

MAX_TOKENS = 128
WORDS_WEIGHT = 0.3
_FILES = ["tokenizer.json", "onnx/model.onnx"]


def load_model(name: str) -> Embed:
    """From a folder, or by its name on Hugging Face. Only the model's files are fetched."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
    except ImportError:
        raise InvalidRequest("--model needs an extra: pip install '.[answers-model]'") from None
    onnxruntime.disable_telemetry_events()
    try:
        files = [str(Path(name, it)) if Path(name).is_dir() else hf_hub_download(name, it) for it in _FILES]
        tokenizer, session = Tokenizer.from_file(files[0]), onnxruntime.InferenceSession(files[1])
    except Exception as error:  # These libraries share no narrower class.
        raise InvalidRequest(
            f"The model {name} needs {' and '.join(_FILES)}, and did not load: {error}"
        ) from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)

    def embed(text: str) -> list[float]:
        tokens = tokenizer.encode(text)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        states = session.run(None, {wanted.name: [given[wanted.name]] for wanted in session.get_inputs()})[0]
        return list(states[0].mean(axis=0).tolist())

    return embed


class MeaningMatcher:
    def __init__(self, answers: Sequence[Answer], embed: Embed) -> None:
        self._embed, self._words, self._count = embed, Matcher(answers), len(answers)
        self._known = [
            (answer, wording, self._vector(wording)) for answer in answers for wording in answer.asked_as
        ]

    def _vector(self, text: str) -> list[float]:
        vector = self._embed(plain(text[:MAX_QUESTION_CHARACTERS]))
        length = math.hypot(*vector) or 1
        return [part / length for part in vector]

    def rank(self, question: str, count: int = 3) -> list[Match]:
        asked = self._vector(question)
        by_words = {match.answer.id: match.score for match in self._words.rank(question, self._count)}
        matches = []
        for answer, wording, vector in self._known:
            score = (1 - WORDS_WEIGHT) * sum(map(mul, asked, vector)) + WORDS_WEIGHT * by_words.get(
                answer.id, 0
            )
            matches.append(Match(answer, wording, score))
        best: dict[str, Match] = {}
        for match in sorted(matches, key=lambda match: -match.score):
            best.setdefault(match.answer.id, match)
        return list(best.values())[:count]
