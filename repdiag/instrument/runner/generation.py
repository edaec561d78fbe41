"""Greedy answers to prompts, each with its probability.

An answer is what a model writes after any reasoning, and up to its end token or a stop.
"""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import InputError
from repdiag.core.progress import counted
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.runner.inputs.texts import Tokens, token_batches

REASONING_TOKENS = 2048  # that a model may write before its answer
# All that is taken from a model's generation config. The forced token names a translation's language.
_SPECIAL_TOKENS = ("bos_token_id", "decoder_start_token_id", "forced_bos_token_id")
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
        self, adapter: TorchAdapter, tokenizer: Any, max_tokens: int, stop: str | None, spelt: Collection[int]
    ) -> None:
        model: Any = adapter.model
        if not adapter.generates:
            raise InputError(
                f"A {type(model).__name__} cannot generate text. Pass a Hugging Face model that can, such "
                "as one from AutoModelForCausalLM or AutoModelForSeq2SeqLM."
            )
        if not hasattr(tokenizer, "decode"):
            raise InputError("To generate, pass a tokenizer= that can decode, as those of transformers can.")
        self.tokenizer = tokenizer
        self.max_tokens = max_tokens
        self.stop = stop
        self.end_ids: list[int] = []
        for ids in (model.generation_config.eos_token_id, tokenizer.eos_token_id):
            if ids is not None:
                self.end_ids += np.ravel(ids).tolist()

        special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
        special.update(tokenizer.all_special_ids)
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
        text: The answer so far, without any reasoning before it, and without whatever ended it.
        tokens: Its token ids, with the token that ended it.
        probability: The product of those tokens' probabilities. NaN if the logits were.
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


def generate(adapter: TorchAdapter, prompts: Sequence[Tokens], size: int, form: AnswerFormat) -> list[Answer]:
    """The greedy answers. Up to `size` prompts of one length share a batch, so that none is padded."""
    model: Any = adapter.model
    answers = [Answer(form, prompt.ids) for prompt in prompts]
    with _greedy_config(model, form.end_ids) as config:
        for batch in counted(token_batches(prompts, size, 0, mix_lengths=False, full_width=False)):
            room = room_for_answer(model, batch.values["input_ids"].shape[1])
            config.max_new_tokens = max(form.max_tokens, int(min(form.max_tokens + REASONING_TOKENS, room)))
            _write(adapter, batch, config, [answers[row] for row in batch.rows.tolist()])
    return answers


def room_for_answer(model: Any, prompt_length: int) -> float:
    """How many tokens the model's positions let it write. The last of them is never read."""
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    if positions < 0:
        return np.inf
    return positions if model.config.is_encoder_decoder else positions - prompt_length + 1


@contextlib.contextmanager
def _greedy_config(model: Any, end_ids: list[int]) -> Iterator[Any]:
    """A fresh generation config. It stands in for the model's own, from which transformers fills any gaps."""
    saved = model.generation_config
    special = {name: getattr(saved, name) for name in _SPECIAL_TOKENS}
    fresh = type(saved)(**special, eos_token_id=end_ids or None, pad_token_id=0)  # pads what is not read
    with contextlib.ExitStack() as restore:
        for module in model.modules():  # a wrapper, such as peft's, passes the call on to a module inside it
            if "generation_config" in vars(module):
                restore.callback(setattr, module, "generation_config", module.generation_config)
                module.generation_config = fresh
        yield fresh


def _write(adapter: TorchAdapter, batch: Batch, config: Any, answers: list[Answer]) -> None:
    """Let the model write on each row of the batch, until that row's answer is over."""
    shares: list[float] = []

    def note_the_best(_: Tensor, scores: Tensor) -> Tensor:
        shares[:] = scores.float().softmax(dim=-1).amax(dim=-1).tolist()
        return scores

    def read_the_last(sequences: Tensor, *_: Any, **__: Any) -> Tensor:
        for answer, token, share in zip(answers, sequences[:, -1].tolist(), shares, strict=True):
            answer.add(token, share)
        return torch.tensor([answer.is_over for answer in answers], device=sequences.device)

    model: Any = adapter.model
    prompts = {name: batch.values[name] for name in ("input_ids", "attention_mask")}
    model.generate(
        **adapter.copies(prompts),
        generation_config=config,
        logits_processor=[note_the_best],
        stopping_criteria=[read_the_last],
    )
