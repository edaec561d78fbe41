"""Does a compound's HE in a pretrained model follow how non-compositional people rate it?

    python experiments/compounds.py votes.csv
    python experiments/compounds.py means.tsv --rating CompType --high-means compositional --out runs/second

The primary test is Spearman's ρ between the ratings and each compound's row error under the linear operator,
averaged over the models. It supports the claim if its 95% interval lies above 0. Every score gets its layer
on one half of the compounds, and is reported on the other. The settings were committed before
the first set of ratings was run, and kept for the second.

Neither set ships with repdiag. Both are on GitHub:

- votes.csv has four annotators' votes on 1,042 English noun compounds, by Meghdad Farahmand and colleagues
  (CC BY-SA 3.0): meghdadFar/en_ncs_noncompositional_conventionalized at 6ff2a26.
- means.tsv has mean ratings of 280, by Marcos Garcia and colleagues: data/data_en.tsv in marcospln/nctti at
  98126bd. Keep its columns compound and CompType, and delete its one unrated row, "small fry".

For ratings of your own, a table of votes has no header, and rows such as `night owl,1,1,1,0`, where 1 means
non-compositional. For a table with a header, name its columns, as in the second command. Each compound must
be two words, and each half needs 20 compounds. The report holds no compound and no rating.
"""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from compounds_ratings import DIRECTIONS, read_means, read_votes
from compounds_report import require_ours, write_report
from compounds_statistics import compare_scores, split_halves

import repdiag

# A model's name on the hub, its blocks, and the text before each input. The embedding layer is left out:
# there a phrase is the mean of its words' tokens, whatever it means.
MODELS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", "encoder.layer.*", ""),
    "BERT": ("google-bert/bert-base-uncased", "encoder.layer.*", ""),
    "GPT-2": ("openai-community/gpt2", "h.*", "The "),
}
SEED = 0


def load(name: str) -> tuple[torch.nn.Module, torch.nn.Module, object]:
    """The model, the same architecture untrained, and the tokenizer."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(name)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        untrained = AutoModel.from_config(model.config)
    return model, untrained, AutoTokenizer.from_pretrained(name)


def own_mean(codes: torch.Tensor, mask: torch.Tensor, specials: int) -> torch.Tensor:
    """The mean over a text's tokens, without `specials` at each end, such as [CLS] and [SEP]."""
    place = mask.cumsum(1)
    own = (mask.bool() & (place > specials) & (place <= place[:, -1:] - specials))[..., None]
    return (codes * own).sum(1) / own.sum(1)


def layer_scores(
    model: torch.nn.Module, tokenizer, sites: str, prefix: str, compounds: list[str]
) -> list[dict]:
    """For each block, HE and every compound's scores. A higher score stands for less compositional."""
    words, ids = np.unique([compound.split() for compound in compounds], return_inverse=True)
    pool = partial(own_mean, specials=tokenizer.num_special_tokens_to_add() // 2)
    texts = [*words.tolist(), *compounds]
    layers = []
    for codes in repdiag.encode(model, texts, sites, tokenizer=tokenizer, prefix=prefix, pool=pool).values():
        parts, whole = [codes[slot] for slot in ids.reshape(-1, 2).T], codes[len(words) :]
        measure = partial(repdiag.homomorphism_error, parts, whole, groups=compounds, seed=SEED)
        with warnings.catch_warnings(action="ignore", category=repdiag.RepdiagWarning):  # the report has them
            linear = measure(controls=False, interval=False)
            additive = measure(operator="additive", controls=False, interval=False)
        rows = linear.by_row
        scores = {
            "he": rows["error"],
            "additive": additive.by_row["error"],
            "cosine": 1 - torch.cosine_similarity(whole.double(), sum(parts).double()).numpy(),
            "relative": rows["squared_error"] / rows["squared_spread"],
            "spread": rows["squared_spread"],
            "norm": whole.norm(dim=1).numpy(),
        }
        layers.append(
            {
                "scores": pd.DataFrame(scores),
                "he": linear.value,
                "he_additive": additive.value,
                "warnings": " ".join(dict.fromkeys(linear.warnings + additive.warnings)),
            }
        )
    return layers


def measure_model(label: str, compounds: list[str]) -> dict:
    """Everything that is taken from a model. No rating comes in here."""
    name, sites, prefix = MODELS[label]
    model, untrained, tokenizer = load(name)
    space = " " if prefix else ""
    return {
        "trained": layer_scores(model, tokenizer, sites, prefix, compounds),
        "untrained": layer_scores(untrained, tokenizer, sites, prefix, compounds),
        "tokens": np.array([[len(tokenizer.tokenize(space + w)) for w in c.split()] for c in compounds]),
    }


def study(ratings: pd.Series, labels: list[str], out: Path) -> None:
    require_ours(out)
    choosing, reporting = split_halves(ratings, SEED)
    measured = {}
    for label in labels:
        print(f"Measuring {len(ratings):,} compounds in {label}", file=sys.stderr)
        measured[label] = measure_model(label, list(ratings.index))
    results, layers = compare_scores(measured, ratings, choosing, reporting)
    write_report(out, results, layers, ratings, choosing, reporting)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "table",
        type=Path,
        help="CSV, TSV or .xlsx. Without --rating it has no header: each row is a compound and its "
        "annotators' votes, 1 for non-compositional and 0 for compositional.",
    )
    parser.add_argument("--rating", help="The column of mean ratings, in a table with a header.")
    parser.add_argument("--high-means", choices=DIRECTIONS, help="What a high --rating stands for.")
    parser.add_argument("--compound", default="compound", help="The column of compounds, with --rating.")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), help="By default, all.")
    parser.add_argument("--out", type=Path, default=Path("reports/compounds"), help="The report's folder.")
    args = parser.parse_args(arguments)
    if (args.rating is None) != (args.high_means is None):
        parser.error("--rating and --high-means go together, since tables differ in which way they rate.")
    try:
        if args.rating is None:
            ratings = read_votes(args.table)
        else:
            ratings = read_means(args.table, args.compound, args.rating, args.high_means)
        study(ratings, [label for label in MODELS if label in args.models], args.out)
    except repdiag.InputError as error:
        parser.exit(2, f"error: {error}\n")
    print(args.out / "README.md")


if __name__ == "__main__":
    main()
