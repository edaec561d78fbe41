"""When a generated answer is the true one. Both are compared as the model's tokenizer spells them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from repdiag.core.errors import InputError
from repdiag.instrument.runner import spell


def comparable(answer: str, *, strict: bool) -> str:
    """The answer without what does not count: unless `strict`, case, spacing, a full stop, and 4.0's ".0"."""
    answer = unicodedata.normalize("NFC", answer).strip()
    if strict:
        return answer
    plain = " ".join(answer.removesuffix(".").casefold().split()) or answer
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain)


class AnswerKey:
    """The true answers, each with the text that a model gives by writing its tokens.

    Attributes:
        tokens: Every token in a true answer.
        longest: The most tokens in one.
    """

    def __init__(self, truth: Sequence[str], tokenizer: Any, *, strict: bool) -> None:
        self.tokens: set[int] = set()
        self.longest = 0
        self._tokenizer = tokenizer
        self._strict = strict
        self._spellings: dict[str, str] = {}
        self._spelt_as: dict[str, dict[str, str]] = defaultdict(dict)  # the distinct answers of a spelling
        for answer in dict.fromkeys(truth):
            plain = comparable(answer, strict=strict)
            forms = self._encode([answer.strip(), plain])
            tokens = min(forms, key=lambda form: form.count(tokenizer.unk_token_id))
            spelling = comparable(spell(tokenizer, tokens), strict=strict)
            self._spellings[answer] = spelling
            self._spelt_as[spelling]["".join(plain.split())] = answer
            self.tokens.update(tokens)
            self.longest = max(self.longest, len(tokens))

    def is_right(self, given: str, true: str) -> bool:
        """Whether the model's answer is `true`. If the tokenizer leaves that open, it is an InputError."""
        given = comparable(given, strict=self._strict)
        if not given or given != self._spellings[true]:
            return given == comparable(true, strict=self._strict)
        one, *others = self._spelt_as[given].values()
        if others:
            raise InputError(
                f"The model's tokenizer spells the true answers {one!r:.60} and {others[0]!r:.60} alike, as "
                f"{given!r:.60}, so that answer cannot be marked. Write them in characters that it knows."
            )
        return True

    def fewest_tokens(self, true: str) -> int:
        """How many tokens a model needs at the least to give this answer. A space may come first."""
        plain = comparable(true, strict=self._strict)
        forms = [true.strip(), plain]
        if not self._strict:
            forms += [true.strip().removesuffix("."), plain.capitalize()]
        return min(map(len, self._encode(forms + [f" {form}" for form in forms])))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._tokenizer(texts, add_special_tokens=False)["input_ids"]
