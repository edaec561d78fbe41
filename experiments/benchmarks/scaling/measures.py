"""The measures on arrays, the two training helpers, and `diagnose`. `values` counts the first part's ids."""

import numpy as np
import torch

from repdiag import (
    Codes,
    binding,
    cka,
    description_length,
    diagnose,
    effective_rank,
    fit_operator,
    he_loss,
    homomorphism_error,
    load_operator,
    probe,
    recombine_codes,
    spectrum,
    topographic_similarity,
    tree_reconstruction_error,
)


def composed(rows, width, values, second_values=10):
    """Two noisy parts, a whole that is a mildly nonlinear map of them, and their ids."""
    rng = np.random.default_rng(0)
    ids = rng.integers([values, second_values], size=(rows, 2))
    parts = []
    for slot in ids.T:
        table = rng.standard_normal((slot.max() + 1, width), np.float32)
        parts.append(table[slot] + rng.standard_normal((rows, width), np.float32))
    weights = rng.standard_normal((2 * width, width), np.float32) / (2 * width**0.5)
    return parts, np.tanh(np.hstack(parts) @ weights), ids


def on_codes(call):
    """The case of a `call` that takes the parts, the whole and the ids."""

    def case(rows=2000, width=64, values=10):
        codes = composed(rows, width, values)
        return lambda: call(*codes)

    return case


def on_tensors(call):
    """The same for a batch of a training loop, with the backward pass."""

    def case(rows=1000, width=64):
        parts, whole, _ = composed(rows, width, 10)
        *parts, whole = (torch.tensor(codes, requires_grad=True) for codes in (*parts, whole))
        return lambda: call(parts, whole).sum().backward()

    return case


def diagnosed(parts, whole, ids):
    return diagnose(Codes(parts, whole, ids, labels={"first": ids[:, 0]}, heldout=ids[:, 0] == ids[:, 1]))


def binding_case(rows=2000, width=64, values=20):
    _, whole, ids = composed(rows, width, values, values)
    return lambda: binding(whole, ids)


def load_operator_case(width=64):
    parts, whole, ids = composed(300, width, 10)
    fit_operator(parts, whole, groups=ids).save("operator.npz")
    return lambda: load_operator("operator.npz")


def save_case(rows=2000, width=64, values=10):
    diagnosis = diagnosed(*composed(rows, width, values))
    return lambda: diagnosis.save("run")


def spectrum_case(rows=1000, width=32):
    images = np.random.default_rng(0).random((rows, 32, width), np.float32)
    return lambda: spectrum(images)


CASES = {
    "homomorphism_error": on_codes(lambda parts, whole, ids: homomorphism_error(parts, whole, groups=ids)),
    "fit_operator": on_codes(lambda parts, whole, ids: fit_operator(parts, whole, groups=ids)),
    "load_operator": load_operator_case,
    "probe": on_codes(lambda _, whole, ids: probe(whole, ids[:, 0], ids)),
    "description_length": on_codes(lambda _, whole, ids: description_length(whole, ids[:, 0], ids)),
    "binding": binding_case,
    "cka": on_codes(lambda parts, whole, ids: cka(parts[0], whole, ids)),
    "effective_rank": on_codes(lambda _, whole, ids: effective_rank(whole)),
    "spectrum": spectrum_case,
    "topographic_similarity": on_codes(lambda _, whole, ids: topographic_similarity(ids, whole)),
    "tree_reconstruction_error": on_codes(lambda _, whole, ids: tree_reconstruction_error(whole, groups=ids)),
    "he_loss": on_tensors(he_loss),
    "recombine_codes": on_tensors(lambda parts, whole: recombine_codes(parts, whole, parts[::-1])),
    "diagnose": on_codes(diagnosed),
    "Diagnosis.save": save_case,
}
