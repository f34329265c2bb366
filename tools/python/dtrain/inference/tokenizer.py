"""Converts between text and token ids, as dtrain's vocabularies do."""

import re
import string
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from dtrain.inference.optional import require
from dtrain.inference.predictor import as_numbers

# dtrain lowers only ASCII letters, and splits words at fewer kinds of space than Python does.
LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
WORD = re.compile("[^ \t\r\n\f\v\u00a0]+")


class Tokenizer:
    """The tokens of one field. If it has no vocabulary, its text is the ids with spaces between them."""

    def __init__(self, field: dict[str, Any]) -> None:
        self.count: int = field["ids"]
        self.vocabulary: dict[str, Any] = field.get("vocabulary", {})
        self.kind: str | None = self.vocabulary.get("kind")
        self.tokens: list[str] = self.vocabulary.get("tokens", [])
        self.ids = {token: index for index, token in reversed(list(enumerate(self.tokens)))}

    @cached_property
    def sentencepiece(self) -> Any:
        model = bytes.fromhex(self.vocabulary["sentencepiece_hex"])
        return require("sentencepiece").SentencePieceProcessor(model_proto=model)

    def encode(self, given: Any) -> list[int]:
        """Returns the ids of a text. Ids themselves are checked and returned."""
        if self.kind is None or not isinstance(given, str):
            return self.checked_ids(given)
        text = given.translate(LOWER_CASE) if self.vocabulary.get("lower_case") else given
        if self.kind == "bpe":
            return self.pieces(text)
        words = WORD.findall(unicodedata.normalize("NFC", text))
        unknown = self.ids.get("<unk>", self.ids.get("[UNK]", 0))
        return [self.ids.get(token, unknown) for token in (words if self.kind == "word" else " ".join(words))]

    def decode(self, ids: Sequence[int]) -> str:
        if self.kind is None:
            return " ".join(map(str, ids))
        if self.kind == "bpe":
            return str(self.sentencepiece.decode_ids(list(ids)))
        return (" " if self.kind == "word" else "").join(self.tokens[index] for index in ids)

    def pieces(self, text: str) -> list[int]:
        """Encodes the text as it is, or in the normal form that leaves the fewest unknown characters."""
        text = text.replace("\t", " ")
        forms = dict.fromkeys([text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFKC", text)])
        encodings: list[list[int]] = self.sentencepiece.encode(list(forms), num_threads=1)
        return min(encodings, key=lambda ids: ids.count(self.sentencepiece.unk_id()))

    def checked_ids(self, given: Any) -> list[int]:
        try:
            numbers = as_numbers(given)
        except ValueError as error:
            raise ValueError(f"the model takes {'text or ' if self.kind else ''}token ids") from error
        if numbers.ndim != 1 or not ((numbers >= 0) & (numbers < self.count) & (numbers % 1 == 0)).all():
            raise ValueError(f"it is not a sequence of token ids from 0 to {self.count - 1}")
        return [int(number) for number in numbers]
