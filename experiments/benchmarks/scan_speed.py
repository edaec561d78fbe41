"""The default scan run's time, and its training speed beside a plain PyTorch loop of the same size.

    python experiments/benchmarks/scan_speed.py

The plain loop has the same commands, layers, widths, batch size, optimizer settings and gradient clipping.
It takes shuffled batches from a DataLoader, pads each to its longest row, and uses
nn.MultiheadAttention. Both grammars are timed, each at its default size.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import count
from statistics import median

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from repdiag.runs.training.loop import Context, take_step
from repdiag.tasks.scan.config import Config
from repdiag.tasks.scan.model import IGNORED
from repdiag.tasks.scan.task import build

CPU = torch.device("cpu")


class PlainLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.attention = nn.MultiheadAttention(width, heads, bias=False, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def forward(self, x, mask):
        normed = self.norms[0](x)
        x = x + self.attention(normed, normed, normed, attn_mask=mask)[0]
        return x + self.mlp(self.norms[1](x))


class PlainModel(nn.Module):
    def __init__(self, config, vocabulary):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary.size, config.width)
        self.position = nn.Embedding(64, config.width)
        self.layers = nn.ModuleList(PlainLayer(config.width, config.heads) for _ in range(config.layers))
        self.head = nn.Sequential(
            nn.LayerNorm(config.width), nn.Linear(config.width, len(vocabulary.actions))
        )

    def forward(self, tokens):
        length = tokens.shape[1]
        x = self.embedding(tokens) + self.position(torch.arange(length))
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for layer in self.layers:
            x = layer(x, mask)
        return self.head(x)


def plain_steps(task):
    config = task.config
    rows = [task.vocabulary.rows([example], CPU) for example in task.split.train]

    def collate(batch):
        tokens, targets = zip(*batch, strict=True)
        return pad_sequence(tokens, True), pad_sequence(targets, True, IGNORED)

    examples = [(row.tokens[0], row.targets[0]) for row in rows]
    loader = DataLoader(examples, config.batch_size, shuffle=True, drop_last=True, collate_fn=collate)
    model = PlainModel(config, task.vocabulary)
    optimizer = torch.optim.AdamW(model.parameters(), config.learning_rate, (0.9, 0.98), weight_decay=0)
    while True:
        for tokens, targets in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            yield


def default_run():
    with tempfile.TemporaryDirectory() as folder:
        command = ["repdiag", "train", "--task", "scan", "--device", "cpu", "--json"]
        command += ["--out", f"{folder}/run"]
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", *command], capture_output=True, check=True)
        seconds = time.perf_counter() - start
    return {"default_run_seconds": seconds, "seen_exact": json.loads(done.stdout)["outcomes"]["seen_exact"]}


def throughput(grammar, rounds, steps, clock=time.perf_counter):
    """The two loops take turns, so that a busy moment slows both. The first round warms up."""
    torch.manual_seed(0)
    task = build(Config.parse({"grammar": grammar}), CPU)
    ours = (take_step(task.stage, step % task.stage.steps, Context(0, CPU)) for step in count())
    loops = {"repdiag": ours, "plain": plain_steps(task)}
    speeds = {name: [] for name in loops}
    for _ in range(rounds + 1):
        for name, loop in loops.items():
            start = clock()
            for _ in range(steps):
                next(loop)
            speeds[name].append(steps * task.config.batch_size / (clock() - start))
    figures = {f"{name}_examples_per_second": median(values[1:]) for name, values in speeds.items()}
    figures["speedup"] = median(speeds["repdiag"][1:]) / median(speeds["plain"][1:])
    return {f"{grammar}_{name}": value for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    figures = default_run() | throughput("mini", rounds, 40) | throughput("full", rounds, 16)
    figures["threads"] = torch.get_num_threads()
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}, indent=2))
