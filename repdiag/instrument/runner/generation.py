"""Greedy answers to prompts, each with its probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repdiag.core.errors import InputError
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.inputs.texts import Tokens, token_batches
from repdiag.instrument.runner.options import RunOptions


@dataclass(frozen=True, eq=False)
class Generated:
    """A model's greedy answers, in the order of the prompts.

    Attributes:
        texts: each answer without its prompt, its special tokens, and anything from `stop` on.
        tokens: each answer's token ids, with the token that ended it.
        probabilities: [n], the product of those tokens' probabilities. NaN where the logits were.
        finished: [n] booleans, false where `max_new_tokens` cut the answer short.
    """

    texts: list[str]
    tokens: list[list[int]]
    probabilities: np.ndarray
    finished: np.ndarray


def generate(
    adapter: TorchAdapter,
    prompts: Sequence[Tokens],
    options: RunOptions,
    max_new_tokens: int,
    stop: str | None,
) -> Generated:
    """The greedy answers. Only prompts of one length share a batch, so no padding can change an answer."""
    tokenizer: Any = options.tokenizer
    if not hasattr(tokenizer, "decode"):
        raise InputError("To generate, pass a tokenizer= that can decode, as those of transformers can.")
    texts = [""] * len(prompts)
    tokens: list[list[int]] = [[] for _ in prompts]
    probabilities = np.zeros(len(prompts))
    finished = np.zeros(len(prompts), bool)
    for batch in token_batches(prompts, options.batch_size, 0, mix_lengths=False, full_width=False):
        new_tokens, log_probabilities = adapter.generate(batch, max_new_tokens)
        for index, row in enumerate(batch.rows.tolist()):
            length = _answer_length(new_tokens[index], adapter.end_ids, tokenizer, stop)
            finished[row] = length is not None
            tokens[row] = new_tokens[index][:length]
            probabilities[row] = math.exp(log_probabilities[index, :length].double().sum())
            words = [token for token in tokens[row] if token not in adapter.end_ids]
            text = tokenizer.decode(words, skip_special_tokens=True)
            texts[row] = text.partition(stop)[0] if stop else text
    return Generated(texts, tokens, probabilities, finished)


def _answer_length(tokens: list[int], end_ids: list[int], tokenizer: Any, stop: str | None) -> int | None:
    """The number of tokens up to and including the one that ends the answer. None if none does."""
    for length, token in enumerate(tokens, start=1):
        if token in end_ids:
            return length
        if stop and stop in tokenizer.decode(tokens[:length], skip_special_tokens=True):
            return length
    return None
