"""Check the answers of `repdiag diagnose --answer` on real models.

    python experiments/calibration/generated_answers.py [MODEL ...]

For each model it counts:

- `same_tokens`: prompts whose answer, with no stop, has the tokens of transformers' greedy `generate` on that
  prompt alone. A model with a chat template gets its prompts in it.
- `same_lines`: prompts whose answer, with the default stop, is the first line of that text.
- `marked_right`: awkward true answers that count as right, with `--strict`, when the model is made to write
  their tokens.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
import torch

from repdiag.instrument.pretrained.load import Pretrained, load_pretrained
from repdiag.instrument.runner import ModelRunner
from repdiag.workflows.pretrained.answers import Answered, generate_answers, rules_for
from repdiag.workflows.pretrained.choices import Choices, choose
from repdiag.workflows.pretrained.request import Request
from repdiag.workflows.pretrained.table import read_rows_of

MODELS = [
    "distilbert/distilgpt2",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "facebook/bart-large-cnn",
]
ANIMALS = Path(__file__).parents[2] / "examples" / "animals.csv"
ENDINGS = ["", "\nAnswer:", "\n", " "]
STEPS = 10
AWKWARD = [
    "* cat ( x _ 1 ) ; see . agent ( x _ 2 , x _ 1 )",
    "SELECT a FROM t WHERE { b < 3 } ;",
    "I_JUMP I_TURN_LEFT I_JUMP",
    "it 's not , is n't it ?",
    "el niño comió",
    "two  spaces",
    "first line\nsecond line",
    '"quoted"',
    "4.0",
    "-0.5",
    "½ m²",
    "猫",
    "a\\b ~ c^2",
    "wait…",
]


def table_of_prompts() -> pd.DataFrame:
    """A question about each of 28 combinations, with several endings."""
    table = pd.read_csv(ANIMALS).groupby(["agent", "patient"]).sample(1, random_state=0).iloc[::2]
    table["question"] += [ENDINGS[row % len(ENDINGS)] for row in range(len(table))]
    return table


def answers_of(name: str, model: Pretrained, table: pd.DataFrame, **options) -> tuple[Answered, Choices]:
    """The command's own steps, from the table's file to the marks."""
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/table.csv"
        table.to_csv(file, index=False)
        columns = {"text": "question", "parts": ["agent", "patient"], "answer": "answer"}
        is_chat = bool(model.tokenizer.chat_template)
        request = Request(model=name, table=file, chat=is_chat, **columns, **options)
        rows = read_rows_of(request)
    choices = choose(request, rows, model)
    return generate_answers(model, choices, rows.truth, rules_for(request, rows.truth, model)), choices


def prompt_ids(tokenizer, text: str) -> list[int]:
    if not tokenizer.chat_template:
        return tokenizer(text)["input_ids"]
    chat = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]


def library_answer(model: Pretrained, text: str) -> list[int]:
    ids = torch.tensor([prompt_ids(model.tokenizer, text)])
    greedy = {"do_sample": False, "num_beams": 1}
    greedy |= {"min_length": 0, "no_repeat_ngram_size": 0, "forced_eos_token_id": None}  # which BART saves
    output = model.whole.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=STEPS, **greedy)
    return output[0, 1 if model.has_decoder else ids.shape[1] :].tolist()


def made_to_write(model: Pretrained, table: pd.DataFrame):
    """A context in which the model may only write the tokens that it would be trained to."""
    tokenizer, generate, targets = model.tokenizer, model.whole.generate, {}
    for text, answer in zip(table["question"], table["answer"], strict=True):
        if model.has_decoder:
            target = tokenizer(text_target=answer)["input_ids"]
        else:
            target = [*tokenizer.encode(f" {answer}", add_special_tokens=False), tokenizer.eos_token_id]
        targets[tuple(prompt_ids(tokenizer, text))] = target

    def steered(input_ids, **options):
        start = 1 if model.has_decoder else input_ids.shape[1]

        def allowed(row, written):
            target = targets[tuple(input_ids[row].tolist())]
            return [target[min(len(written) - start, len(target) - 1)]]

        return generate(input_ids, prefix_allowed_tokens_fn=allowed, **options)

    return mock.patch.object(model.whole, "generate", steered)


def check(name: str) -> dict[str, int]:
    model = load_pretrained(name, for_images=False, device=torch.device("cpu"))
    table = table_of_prompts()
    expected = [library_answer(model, text) for text in table["question"]]
    answered, choices = answers_of(name, model, table, max_new_tokens=STEPS)
    generated = ModelRunner(model.whole, choices.data.whole, options=choices.options).generate(STEPS)

    same_tokens = same_lines = 0
    unspelt = set(model.tokenizer.all_special_ids) - {model.tokenizer.unk_token_id}
    unspelt.add(model.tokenizer.eos_token_id)
    for theirs, ours, line in zip(expected, generated, answered.texts, strict=True):
        words = [token for token in theirs if token not in unspelt]
        text = model.tokenizer.decode(words, clean_up_tokenization_spaces=False)
        same_tokens += ours.tokens == theirs
        same_lines += line == text.strip().partition("\n")[0].strip()

    table["answer"] = AWKWARD * (len(table) // len(AWKWARD))
    with made_to_write(model, table):
        marked, _ = answers_of(name, model, table, strict=True)
    counts = {"same_tokens": same_tokens, "same_lines": same_lines, "marked_right": int(marked.correct.sum())}
    return {"prompts": len(table), **counts}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    failed = False
    for name in parser.parse_args().models:
        result = check(name)
        print(json.dumps({"model": name, **result}), flush=True)
        failed |= min(result.values()) < result["prompts"]
    sys.exit(failed)
