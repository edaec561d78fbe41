"""Greedy answers to prompts, each with its probability."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repdiag.core.errors import InputError
from repdiag.instrument.runner.adapters import TorchAdapter
from repdiag.instrument.runner.answer import Answer, AnswerFormat
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.runner.inputs.texts import Tokens, token_batches
from repdiag.instrument.runner.options import RunOptions

REASONING_TOKENS = 2048  # that a model may write before its answer
# All that is taken from a model's generation config. The forced token names a translation's language.
_SPECIAL_TOKENS = ("bos_token_id", "decoder_start_token_id", "forced_bos_token_id")


@dataclass(frozen=True, eq=False)
class Generated:
    """A model's greedy answers, in the order of the prompts.

    Attributes:
        texts: each answer, without any reasoning before it, and without whatever ended it.
        tokens: each answer's token ids, with the token that ended it.
        probabilities: [n], the product of those tokens' probabilities. NaN where the logits were.
        finished: [n] booleans, false where the limit on tokens cut the answer short.
        still_reasoning: [n] booleans, true where the model never came to its answer.
    """

    texts: list[str]
    tokens: list[list[int]]
    probabilities: np.ndarray
    finished: np.ndarray
    still_reasoning: np.ndarray


def generate(
    adapter: TorchAdapter,
    prompts: Sequence[Tokens],
    options: RunOptions,
    max_new_tokens: int,
    stop: str | None,
    spelt: Collection[int],
) -> Generated:
    """The greedy answers. Only prompts of one length share a batch, so no padding can change an answer."""
    model: Any = adapter.model
    if not adapter.can_generate():
        raise InputError(
            f"A {type(model).__name__} cannot generate text. Pass a Hugging Face model that can, such "
            "as one from AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    if not hasattr(options.tokenizer, "decode"):
        raise InputError("To generate, pass a tokenizer= that can decode, as those of transformers can.")
    answer_format = AnswerFormat(model, options.tokenizer, max_new_tokens, stop, spelt)
    answers = [Answer(answer_format, prompt.ids) for prompt in prompts]
    with _greedy_config(model, answer_format.end_ids) as config:
        for batch in token_batches(prompts, options.batch_size, 0, mix_lengths=False, full_width=False):
            room = room_for_answer(model, batch.values["input_ids"].shape[1])
            config.max_new_tokens = max(max_new_tokens, int(min(max_new_tokens + REASONING_TOKENS, room)))
            _write(adapter, batch, config, [answers[row] for row in batch.rows.tolist()])
    return Generated(
        texts=[answer.text for answer in answers],
        tokens=[answer.tokens for answer in answers],
        probabilities=np.array([answer.probability for answer in answers]),
        finished=np.array([answer.is_finished for answer in answers]),
        still_reasoning=np.array([answer.is_reasoning for answer in answers]),
    )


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
        **adapter.placement.copy_of(prompts, "inputs"),
        generation_config=config,
        logits_processor=[note_the_best],
        stopping_criteria=[read_the_last],
    )
