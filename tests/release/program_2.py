"""A user's program, which calls every public name that release a85aec5 added to the first.

`record_2.py` runs it on that release; `test_program.py` runs it on today's code. Only add to it.
"""

import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

import repdiag

first = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("program.py"))))
IDS, HELDOUT = first.IDS, first.HELDOUT
OPERATORS = ("additive", "linear", "bilinear", "mlp")
ONE_HOTS = torch.tensor(np.hstack([np.eye(6)[IDS[:, 0]], np.eye(5)[IDS[:, 1]]]))
ADJECTIVES, NOUNS = ["red", "old", "wet", "big"], ["car", "house", "dog", "boat"]


def operator_data():
    rng = np.random.default_rng(3)
    parts = [rng.normal(size=(6, 4))[slot] for slot in IDS.T]
    whole = parts[0] - 2 * parts[1] + parts[0] * parts[1] + 0.1 * rng.normal(size=(60, 4))
    return parts, whole


def fitted_operator(kind):
    parts, whole = operator_data()
    return repdiag.fit_operator(parts, whole.reshape(60, 2, 2), groups=IDS, operator=kind)


def new_parts():
    return list(np.random.default_rng(4).normal(size=(2, 3, 4)))


def operators(folder):
    for kind in OPERATORS:
        fitted_operator(kind).save(folder / f"{kind}.npz")
        operator = repdiag.load_operator(folder / f"{kind}.npz")
        prefix = "train " if kind == "mlp" else ""
        yield f"{prefix}operator {kind}", [operator(new_parts()), operator.widths, operator.shape]
    parts, whole = operator_data()
    tensors = [torch.tensor(part) for part in parts]
    others = [part.flip(0) for part in tensors]
    yield "recombine_codes", repdiag.recombine_codes(tensors, torch.tensor(whole), others)


def interventions():
    rng = np.random.default_rng(5)
    inputs = ONE_HOTS + 0.1 * torch.tensor(rng.normal(size=ONE_HOTS.shape))
    layers = nn.Sequential(nn.Linear(11, 9), nn.Tanh(), nn.Linear(9, 12), nn.Unflatten(1, (2, 6)))
    model = first._filled(layers, 4)
    data = repdiag.Compositions(None, inputs, IDS, heldout=HELDOUT)

    def first_is_even(logits, wanted=None):
        return logits[:, 0].argmax(dim=-1) % 2 == 0

    yield "forecast", repdiag.forecast(model, data, "1", correct=first_is_even)
    yield "simulate", repdiag.simulate(model, data, "1", [(0, 0), (1, 1)], first_is_even)
    with torch.no_grad(), repdiag.patch(model, "1", lambda activation: activation.flip(0) / 2):
        patched = model(inputs)
    yield "patch", patched

    images = torch.tensor(rng.random((12, 1, 16, 16)))
    reader = first._filled(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh()), 5)
    yield "frequency_sensitivity", repdiag.frequency_sensitivity(reader, images, "1", bands=4)

    view = repdiag.explore(repdiag.diagnose(model, data, "1", probes=False))
    yield "explore", view.to_frame()[["step", "row", "x", "y", "error"]]


def tiny_bert():
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["?", "the", ".", "(", ")", *ADJECTIVES, *NOUNS]
    pieces = Tokenizer(models.WordPiece({word: k for k, word in enumerate(words)}, unk_token="?"))
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).double()
    rng = np.random.default_rng(6)
    for _, parameter in sorted(model.named_parameters()):
        parameter.data = torch.tensor(rng.normal(size=tuple(parameter.shape)) / 2)
    return model.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=pieces)


def texts():
    model, tokenizer = tiny_bert()
    phrases = [f"{adjective} {noun}" for adjective in ADJECTIVES for noun in NOUNS]
    trees = [(a, (b, noun)) for a in ADJECTIVES[:2] for b in ADJECTIVES for noun in NOUNS]
    in_context = {"template": "the {} {} .", "in_context": True, "part_site": "embeddings"}
    kinds = {
        "from_phrases": repdiag.Compositions.from_phrases(phrases),
        "from_trees": repdiag.Compositions.from_trees(trees, template="{} {}"),
        "in_context": repdiag.combine(ADJECTIVES, NOUNS, **in_context),
    }
    for name, data in kinds.items():
        diagnosis = repdiag.diagnose(model, data, "encoder.layer.0", tokenizer=tokenizer, probes=False)
        yield name, [diagnosis.to_frame(), diagnosis.by_depth, diagnosis.codes.whole, diagnosis.codes.parts]


def exact_model():
    """A network of small whole numbers, whose codes have the same bytes on every machine."""
    model = nn.Sequential(nn.Linear(11, 6), nn.ReLU(), nn.Linear(6, 3)).double()
    set_step(model, 0)
    return model


def set_step(model, step):
    """Stands in for training: the weights depend on the step alone."""
    for parameter in model.parameters():
        count = torch.arange(parameter.numel(), dtype=torch.float64)
        parameter.data = ((count + step) ** 2 % 7 - 2).reshape(parameter.shape)


def track(out, steps, state=None, seed=0):
    """Record `steps` with a new Tracker, from the checkpoint's `state` if there is one."""
    model = exact_model()
    data = repdiag.Compositions(None, ONE_HOTS, IDS, labels={"first": IDS[:, 0]}, heldout=HELDOUT)
    tracker = repdiag.Tracker(model, data, ["0", "1"], out=out, config={"seed": seed}, correct=IDS[:, 0] > 1)
    if state is not None:
        tracker.load_state_dict(state)
    for step in steps:
        set_step(model, step)
        tracker.record(step)
    return tracker


def finish(tracker):
    return tracker.finish({"ood_accuracy": 0.5}, higher_is_better={"ood_accuracy": True})


def train_function(config, out):
    finish(track(out, [0, config["length"]], seed=config["seed"]))


def save_trees(folder):
    codes = first.exact_codes(0)
    depth = 1 + IDS[:, 1] // 3
    with_depth = repdiag.Codes(codes.parts, codes.whole, IDS, part_names=["a", "b"], depth=depth)
    return repdiag.diagnose(with_depth).save(folder, outcomes={"accuracy": 0.5}, primary="accuracy")


def tracking(folder):
    tracker = track(folder / "tracked", [0, 2, 4])
    run = finish(tracker)
    summary = repdiag.analyze(run).summary
    yield "Tracker", [tracker.finished, run.steps, run.history, summary["outcomes"], summary["diagnostics"]]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = first._filled(nn.Sequential(nn.Linear(11, 8), nn.Tanh(), nn.Linear(8, 6)), 7)

    def forward(self, x, labels):
        return {"loss": nn.functional.cross_entropy(self.body(x), labels)}

    def tracker(self, out):
        return repdiag.Tracker(self.body, repdiag.Compositions(None, ONE_HOTS, IDS), "1", out=out)


def callbacks(folder):
    import lightning
    import pytorch_lightning
    import transformers

    import repdiag.callbacks.lightning
    import repdiag.callbacks.pytorch_lightning
    import repdiag.callbacks.transformers

    # Each step takes all the rows, so that the trainer's order of them does not matter.
    rows = [{"x": x, "labels": label} for x, label in zip(ONE_HOTS, IDS.max(axis=1).tolist(), strict=True)]
    for package, module in (
        (lightning, repdiag.callbacks.lightning),
        (pytorch_lightning, repdiag.callbacks.pytorch_lightning),
    ):

        class Module(Reader, package.LightningModule):
            def training_step(self, batch):
                return self(**batch)["loss"]

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.5)

        model = Module()
        tracker = model.tracker(folder / package.__name__)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        callback = module.TrackerCallback(tracker, every=2)
        trainer = package.Trainer(max_epochs=3, accelerator="cpu", callbacks=[callback], **quiet)
        trainer.fit(model, torch.utils.data.DataLoader(rows, len(rows)))
        yield f"callback {package.__name__}", tracker.finish().history

    model = Reader()
    tracker = model.tracker(folder / "transformers")
    steps = {"max_steps": 3, "per_device_train_batch_size": len(rows), "optim": "sgd", "learning_rate": 0.5}
    quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(folder / "trainer", use_cpu=True, **steps, **quiet)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.add_callback(repdiag.callbacks.transformers.TrackerCallback(tracker, trainer, every=2))
    trainer.train()
    yield "callback transformers", tracker.finish().history


def run(folder):
    results = itertools.chain(
        operators(folder), interventions(), texts(), tracking(folder), callbacks(folder)
    )
    return dict(pair for name, result in results for pair in first.figures(result, name))
