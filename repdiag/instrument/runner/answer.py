"""Where an answer lies in what a model writes: after any reasoning, and up to its end token or a stop."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

# The tags that open and close a model's reasoning
_REASONING = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_TAG_TOKENS = 16  # enough to spell any closing tag


def spell(tokenizer: Any, tokens: Sequence[int]) -> str:
    """The tokens' text, with no token left out, and no space tidied away."""
    return tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False)


class AnswerFormat:
    """What ends the answers of one model, and which tokens are no part of their text.

    Args:
        max_tokens, stop, spelt: as for `ModelRunner.generate`.
    """

    def __init__(
        self, model: Any, tokenizer: Any, max_tokens: int, stop: str | None, spelt: Collection[int]
    ) -> None:
        self.tokenizer = tokenizer
        self.max_tokens = max_tokens
        self.stop = stop
        self.end_ids: list[int] = []
        for ids in (model.generation_config.eos_token_id, tokenizer.eos_token_id):
            if ids is not None:
                self.end_ids += np.ravel(ids).tolist()

        special = set(tokenizer.all_special_ids)
        for token, added in tokenizer.added_tokens_decoder.items():
            if added.special:
                special.add(token)
        in_stop = {token for token in special if stop and spell(tokenizer, [token]) in stop}
        self._unspelt = special - in_stop - {tokenizer.unk_token_id, *spelt}

    def cut(self, lead: str, tokens: Sequence[int]) -> tuple[str, bool]:
        """The answer in the text `lead` and the tokens after it, and whether the stop has ended it."""
        words = [token for token in tokens if token not in self._unspelt and token not in self.end_ids]
        text = lead + spell(self.tokenizer, words)
        if not self.stop:
            return text, False
        if self.stop.isspace():  # an answer may open with a line break
            text = text.lstrip()
        answer, stop, _ = text.partition(self.stop)
        return answer, bool(stop)


class Answer:
    """One prompt's answer, as the model writes it token by token.

    Attributes:
        text, tokens, probability: Of the answer so far. Reasoning is no part of it.
        is_finished: Whether an end token or the stop has come.
    """

    def __init__(self, answer_format: AnswerFormat, prompt: Sequence[int]) -> None:
        self.text = ""
        self.tokens: list[int] = []
        self.probability = 1.0
        self.is_finished = False
        self._format = answer_format
        self._reasoning: list[int] = []
        self._lead = ""  # what the last token of the reasoning held after the closing tag
        self._closing_tag = ""
        # Some chat templates open the reasoning themselves
        self._look_for_opening_tag(prompt[-_TAG_TOKENS:], in_prompt=True)

    @property
    def is_reasoning(self) -> bool:
        return bool(self._closing_tag)

    @property
    def is_over(self) -> bool:
        return self.is_finished or len(self.tokens) >= self._format.max_tokens

    def add(self, token: int, probability: float) -> None:
        """Take the next token. Other rows of a batch may go on after this one is over."""
        if self.is_over:
            return
        self.is_finished = token in self._format.end_ids
        if self.is_reasoning:
            self._add_to_reasoning(token)
            return
        self.tokens.append(token)
        self.probability *= probability
        self._look_for_opening_tag(self.tokens, in_prompt=False)
        self.text, has_stopped = self._format.cut(self._lead, self.tokens)
        self.is_finished |= has_stopped

    def _look_for_opening_tag(self, tokens: Sequence[int], *, in_prompt: bool) -> None:
        if self._reasoning or len(tokens) > _TAG_TOKENS:
            return
        text = spell(self._format.tokenizer, tokens).strip()
        for opening, closing in _REASONING.items():
            if text.endswith(opening) if in_prompt else text.startswith(opening):
                self._closing_tag = closing
                self.tokens = []
                self.probability = 0.0  # of an answer that has not come

    def _add_to_reasoning(self, token: int) -> None:
        self._reasoning.append(token)
        tail = spell(self._format.tokenizer, self._reasoning[-_TAG_TOKENS:])
        _, tag, self._lead = tail.partition(self._closing_tag)
        if tag:
            self._closing_tag = ""
            self.probability = 1.0
