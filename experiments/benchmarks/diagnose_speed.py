"""The cost of `diagnose` on DistilGPT2's six blocks and 40 × 50 phrases, beside `encode` and scikit-learn.

    python experiments/benchmarks/diagnose_speed.py

`diagnose` encodes the phrases too. The rival is given the codes, and fits HE's ridge and a probe for each
part on five folds, with no interval, control or other measure. It takes minutes on all six blocks, so by
default it runs on the last, and its time for six is an estimate.
"""

import argparse
import json
import time

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoTokenizer
from wide_cases import ADJECTIVES, NOUNS

import repdiag

MODEL = "distilbert/distilgpt2"


def rival(codes, site):
    """HE and the probes' scores. Each phrase has one row, so folds of rows are folds of combinations."""
    whole = codes.whole[site]
    x = np.hstack([part / part.var(axis=0).sum() ** 0.5 for part in codes.parts[site]])
    error = spread = 0.0
    for train, test in KFold(5, shuffle=True, random_state=0).split(x):
        ridge = RidgeCV(np.logspace(-8, 3, 12) * len(x)).fit(x[train], whole[train])
        error += np.square(ridge.predict(x[test]) - whole[test]).sum(dtype=float)
        spread += np.square(whole[train].mean(axis=0) - whole[test]).sum(dtype=float)
    figures = {"he": error / spread}
    probe = make_pipeline(StandardScaler(), LogisticRegression())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for name, labels in codes.labels.items():
        figures[f"probe_{name}"] = cross_val_score(probe, whole, labels, cv=folds).mean()
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--prefix", default="", help="A text before each phrase. It makes the passes dearer.")
    parser.add_argument("--rounds", type=int, default=2, help="The quickest counts.")
    parser.add_argument("--rival-sites", type=int, default=1, choices=range(7))
    parser.add_argument("--cpu-time", action="store_true", help="For one thread on a busy machine.")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    def timed(function, *args, **kwargs):
        start = clock()
        result = function(*args, **kwargs)
        return clock() - start, result

    model = AutoModel.from_pretrained(MODEL).eval()
    options = {"tokenizer": AutoTokenizer.from_pretrained(MODEL), "prefix": arguments.prefix, "pool": "mean"}
    phrases = repdiag.combine(ADJECTIVES, NOUNS, part_names=["adjective", "noun"])
    repdiag.diagnose(model, repdiag.combine(ADJECTIVES[:6], NOUNS[:6]), "h.0", **options)  # the imports
    encoding, diagnosing = [], []
    for _ in range(arguments.rounds):
        encoding.append(timed(repdiag.encode, model, phrases.whole, "h.*", **options)[0])
        seconds, diagnosis = timed(repdiag.diagnose, model, phrases, "h.*", **options)
        diagnosing.append(seconds)
    figures = {
        "encode_s": min(encoding),
        "diagnose_s": min(diagnosing),
        "ratio": min(diagnosing) / min(encoding),
    }

    table = diagnosis.to_frame().set_index("site")
    rival_seconds = []
    for site in diagnosis.codes.sites[::-1][: arguments.rival_sites]:
        seconds, theirs = timed(rival, diagnosis.codes, site)
        rival_seconds.append(seconds)
        figures[site] = {"repdiag": table.loc[site, list(theirs)].to_dict(), "scikit-learn": theirs}
    if rival_seconds:
        figures["scikit_learn_s_with_encoding"] = min(encoding) + len(table) * np.mean(rival_seconds)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
