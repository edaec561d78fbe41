"""An and Du's protocol and HE estimator (arXiv 2601.18858), beside the exact solution of the same fit.

    python experiments/published/an_du.py [--seeds 3] [--noise 0]

This follows a description of their released code at commit 3dec32c. Where that is silent, the choices are
ours: test clauses are drawn uniformly, a modifier's inputs are the states at a verb and at the word after it,
a sequence's inputs are the mean states of two clauses, and the MLP operator is as wide as the model.

Their "composed" vector is the mean of the operator's own two inputs. So the exact linear fit has no error
for any network, and the HE that they report is what 50 epochs of Adam leave over.
"""

import argparse
import json
import random
from itertools import product
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

VERBS = ("walk", "jump", "look", "turn")
REPEATS = {"twice": 2, "thrice": 3}
NOISE = ("foo", "bar", "baz")
IDS = {word: k for k, word in enumerate(("pad", *VERBS, *REPEATS, "then", *NOISE))}
CLAUSES = [(verb,) for verb in VERBS] + list(product(VERBS, REPEATS))
WIDTH = 128
EPOCHS = 50


def example(clauses, noise=0, rng=None):
    words = [word for clause in clauses for word in ("then", *clause)][1:]
    actions = [clause[0] for clause in clauses for _ in range(REPEATS.get(clause[-1], 1))]
    for _ in range(noise):
        words.insert(rng.randint(0, len(words)), rng.choice(NOISE))
    return words, actions


def tensors(examples):
    """Action i is the target at input position i, so both are cut to the shorter. 0 is not scored."""
    inputs = pad_sequence([torch.tensor([IDS[w] for w in words]) for words, _ in examples], batch_first=True)
    targets = torch.zeros_like(inputs)
    for row, (words, actions) in enumerate(examples):
        kept = actions[: len(words)]
        targets[row, : len(kept)] = torch.tensor([IDS[action] for action in kept])
    return inputs, targets


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(IDS), WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 256, dropout=0.1, batch_first=True) for _ in range(4)
        )
        self.head = nn.Linear(WIDTH, len(IDS))

    def states(self, tokens):
        length = tokens.shape[1]
        angles = torch.arange(length)[:, None] * 10_000 ** (-torch.arange(0, WIDTH, 2) / WIDTH)
        x = self.embedding(tokens) + torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return x

    def forward(self, tokens):
        return self.head(self.states(tokens))


def fit(module, inputs, targets, loss, batch, **adam):
    optimizer = torch.optim.Adam(module.parameters(), **adam)
    module.train()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(inputs)).split(batch):
            optimizer.zero_grad()
            loss(module(inputs[rows]), targets[rows]).backward()
            optimizer.step()
    module.eval()


@torch.no_grad()
def token_accuracy(predict, test_sets):
    scores = []
    for inputs, targets in test_sets:
        scores.append((predict(inputs) == targets)[targets != 0].float().mean().item())
    return fmean(scores)


@torch.no_grad()
def operator_inputs(model, examples):
    """For each kind of composition, the last layer's two vectors for each instance."""
    found = {"modifier": [], "sequence": []}
    for (words, _), states in zip(examples, model.states(tensors(examples)[0]), strict=True):
        real = [k for k, word in enumerate(words) if word not in NOISE]
        words, states = [words[k] for k in real], states[real]
        found["modifier"] += [states[k - 1 : k + 1] for k, word in enumerate(words) if word in REPEATS]
        cut = words.index("then")
        found["sequence"].append(torch.stack([states[:cut].mean(0), states[cut + 1 :].mean(0)]))
    return {kind: torch.stack(rows).unbind(1) for kind, rows in found.items()}


def estimates(a, b):
    """Mean squared errors: of their three operators on test rows, their mean, and those of exact fits."""
    composed = (a + b) / 2
    order = torch.randperm(len(a))
    train, test = order[: len(a) * 4 // 5], order[len(a) * 4 // 5 :]
    both = torch.cat([a, b], dim=1)
    operators = {
        "linear": (both, nn.Linear(2 * WIDTH, WIDTH)),
        "bilinear": (torch.cat([both, a * b], dim=1), nn.Linear(3 * WIDTH, WIDTH)),
        "mlp": (both, nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))),
    }
    errors = {}
    for name, (inputs, operator) in operators.items():
        fit(operator, inputs[train], composed[train], F.mse_loss, 128, lr=1e-3)
        errors[name] = F.mse_loss(operator(inputs[test]), composed[test]).item()
    errors["published"] = fmean(errors.values())

    # The same linear fit, solved by least squares. Without noise there are fewer fitting rows than columns,
    # so many weights fit exactly, and the smallest need not suit the test rows. Half of each input does.
    inputs, target = both.double(), composed.double()
    solved = torch.linalg.lstsq(inputs[train], target[train], driver="gelsd").solution
    halves = torch.eye(WIDTH, dtype=torch.float64).repeat(2, 1) / 2
    errors["least_squares_fitting_rows"] = F.mse_loss(inputs[train] @ solved, target[train]).item()
    errors["least_squares_test_rows"] = F.mse_loss(inputs[test] @ solved, target[test]).item()
    errors["half_of_each_test_rows"] = F.mse_loss(inputs[test] @ halves, target[test]).item()
    return errors


def run(seed, noise):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    # Without noise the language has only 144 distinct two-clause commands.
    distinct = {}
    for _ in range(20_000):
        words, actions = example(rng.choices(CLAUSES, k=2), noise, rng)
        distinct[tuple(words)] = actions
    train = list(distinct.items())[:2000]
    tests = [tensors([example(rng.choices(CLAUSES, k=n)) for _ in range(200)]) for n in range(5, 13)]

    def measure():
        return {kind: estimates(*pair) for kind, pair in operator_inputs(model, train).items()}

    def cross_entropy(logits, targets):
        return F.cross_entropy(logits.mT, targets, ignore_index=0)

    model = Model().eval()
    untrained = measure()
    fit(model, *tensors(train), cross_entropy, 64, lr=1e-4, betas=(0.9, 0.98))
    return {
        "training_commands": len(train),
        "ood_token_accuracy": token_accuracy(lambda inputs: model(inputs).argmax(-1), tests),
        "repeating_the_first_verb": token_accuracy(lambda inputs: inputs[:, :1], tests),
        "he_trained": measure(),
        "he_untrained": untrained,
    }


def mean_of(results):
    if isinstance(results[0], dict):
        return {key: mean_of([result[key] for result in results]) for key in results[0]}
    return float(f"{fmean(results):.4g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3, help="Seeds from 0 up to this one are run.")
    parser.add_argument("--noise", type=int, default=0, help="Noise words in each training command.")
    args = parser.parse_args()
    results = [run(seed, args.noise) for seed in range(args.seeds)]
    by_seed = [round(result["ood_token_accuracy"], 4) for result in results]
    print(json.dumps(mean_of(results) | {"ood_token_accuracy_by_seed": by_seed}, indent=2))


if __name__ == "__main__":
    main()
