"""The cases of wide_speed.py. Each makes its data and returns the call to time, which gives values by name.

`scale` shrinks the rows and the columns. The first release has every call that is used here.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import repdiag

ADJECTIVES = """
red blue green black white old new small big tall short wet dry hot cold fast slow heavy light soft hard
clean dirty loud quiet rich poor young strong weak bright dark sweet bitter sharp round flat empty full
strange
""".split()  # noqa: SIM905
NOUNS = """
car house dog book tree river city table chair door window road bird fish horse apple bread stone ship
train garden mountain school church market bridge letter song story game coat shoe hat box bottle cup
knife clock lamp bed field forest island storm fire wall floor voice face hand
""".split()  # noqa: SIM905


def composed(rows, width, shape):
    """Parts that are an embedding plus noise, so differ in every row, and a noisy, mildly nonlinear whole."""
    rng = np.random.default_rng(0)
    ids = np.stack(
        np.unravel_index(rng.permutation(max(rows, np.prod(shape)))[:rows] % np.prod(shape), shape), 1
    )
    parts = [
        rng.standard_normal((count, width), np.float32)[slot] + rng.standard_normal((rows, width), np.float32)
        for count, slot in zip(shape, ids.T, strict=True)
    ]
    whole = sum(part @ rng.standard_normal((width, width), np.float32) for part in parts)
    whole = np.tanh(whole / (2 * len(parts) * width) ** 0.5) + 0.3 * rng.standard_normal(
        whole.shape, np.float32
    )
    return parts, whole, ids


def he(scale, rows=2000, width=768, shape=(20, 20), **options):
    parts, whole, ids = composed(int(rows * scale), int(width * scale), shape)
    measure = repdiag.homomorphism_error

    def call():
        result = measure(parts, whole, groups=ids, **options)
        low, high = result.ci or (None, None)
        values = {"value": result.value, "ci_low": low, "ci_high": high, "random_parts": result.random_parts}
        return values | {f"without_{k}": value for k, value in enumerate(result.without)}

    return call


def ridge_cv(scale):
    """Five grouped folds with HE's twelve penalties. It gives no interval and no controls."""
    parts, whole, ids = composed(int(2000 * scale), int(768 * scale), (20, 20))

    def call():
        x, error, spread = np.hstack([part / part.var(axis=0).sum() ** 0.5 for part in parts]), 0.0, 0.0
        for train, test in GroupKFold(5).split(x, groups=ids @ [20, 1]):
            model = RidgeCV(np.logspace(-8, 3, 12) * len(x)).fit(x[train], whole[train])
            error += np.square(model.predict(x[test]) - whole[test]).sum(dtype=float)
            spread += np.square(whole[train].mean(axis=0) - whole[test]).sum(dtype=float)
        return {"value": error / spread}

    return call


def labelled(scale, correlated):
    """20 classes, in independent columns or, more like a network's, in 300 directions of falling variance."""
    rng, rows, columns = np.random.default_rng(0), int(2000 * scale), int(4096 * scale)
    y, x = rng.permutation(rows) % 20, rng.normal(size=(rows, columns))
    if correlated:
        latent = (rng.normal(size=(rows, 300)) + 0.2 * rng.normal(size=(20, 300))[y]) / np.arange(
            1, 301
        ) ** 0.7
        x = latent @ rng.normal(size=(300, columns)) + 0.1 * x
    else:
        x += 0.06 * rng.normal(size=(20, columns))[y]
    return x.astype(np.float32), y


def probe(scale, correlated):
    (x, y), measure = labelled(scale, correlated), repdiag.probe
    return lambda: {"value": (result := measure(x, y)).score, "control": result.control}


def logistic_regression(scale, correlated):
    """Five folds at scikit-learn's defaults, which stop at 100 iterations. It gives no control."""
    x, y = labelled(scale, correlated)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    return lambda: {"value": cross_val_score(model, x, y, cv=5).mean()}


def tre(scale, ids, distance="cosine"):
    rng, count, measure = np.random.default_rng(0), int(ids * scale), repdiag.tree_reconstruction_error
    groups = rng.integers(count, size=(10 * count, 2))
    whole = sum(rng.normal(size=(count, 64))[slot] for slot in groups.T) + rng.normal(size=(10 * count, 64))
    return lambda: {"value": measure(whole, groups=groups, distance=distance).value}


def gpt2(scale):
    from transformers import AutoModel, AutoTokenizer

    name, diagnose = "openai-community/gpt2", repdiag.diagnose
    model, tokenizer = AutoModel.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)
    phrases = repdiag.combine(*(words[: max(4, int(len(words) * scale))] for words in (ADJECTIVES, NOUNS)))
    return lambda: {
        site: result.value
        for site, result in diagnose(model, phrases, "h.*", tokenizer=tokenizer, prefix="The ").he.items()
    }
