"""`encode` and `list_sites`: run a model over inputs, for the codes at its sites or for their shapes."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from repdiag.core.arrays import ArrayLike
from repdiag.core.errors import InputError
from repdiag.instrument.capture import BatchDim, by_name, require_captured
from repdiag.instrument.forward.batching import Batch
from repdiag.instrument.forward.pooling import Pool, check_pool, pooled
from repdiag.instrument.forward.running import Runner, in_row_order
from repdiag.instrument.forward.texts import Tokenizer
from repdiag.instrument.hooks import hooked
from repdiag.instrument.sites import ROOT, Site, Sites, lineages, resolve

if TYPE_CHECKING:
    import pandas as pd


def encode(
    model: nn.Module,
    inputs: Any,
    sites: Sites,
    *,
    pool: Pool = None,
    mask: ArrayLike | None = None,
    tokenizer: Tokenizer | None = None,
    prefix: str = "",
    batch_size: int = 64,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
) -> dict[str, Tensor]:
    """{site: CPU tensor with one row for each input}, computed in batches, in eval mode, without gradients.

    inputs: a tensor or array; a tuple of them, passed by position; a mapping, such as a tokenizer's output,
        passed by keyword; a list of texts; a Dataset; or a DataLoader or other iterable of batches. Of a
        batch like (x, label) the model gets as many items as its forward method requires.
    sites: names and patterns, as for `capture`.
    pool: "mean", "max", "first" or "last" over the real positions of [n, positions, d], or over the
        pixels of [n, channels, h, w]; or a function of (codes, mask). [n, d] codes pass unchanged.
    mask: [n, positions], true at real positions. By default it is the inputs' attention_mask. A model that
        takes attention_mask or src_key_padding_mask gets this mask, unless the inputs hold their own.
    tokenizer: turns a list of texts into token ids. It needs no padding token.
    prefix: text put before each text and left out of pooling, such as "The " for a causal language model.
    batch_dim: the axis of a site's rows, or {site or pattern: axis}. By default the shapes decide.
    input_batch_dim: 1 if the inputs are [positions, n, ...]. By default it is 0, unless the model starts
        with one of torch's layers that has `batch_first=False`.

    Inputs go to the model's device and float type; codes keep the type that the model gave them.
    """
    check_pool(pool)
    resolved = resolve(model, sites)
    runner = Runner(
        model,
        batch_size=batch_size,
        tokenizer=tokenizer,
        prefix=prefix,
        batch_dim=batch_dim,
        input_batch_dim=input_batch_dim,
        full_width=pool is None,
    )
    return record(runner, runner.batches(inputs, mask), resolved, pool)


def record(runner: Runner, batches: Iterable[Batch], sites: Sequence[Site], pool: Pool) -> dict[str, Tensor]:
    """The pooled codes of all the batches, in row order."""
    captured: dict[Site, list[list[tuple[Batch, Tensor]]]] = {site: [] for site in sites}
    current: dict[Site, dict[int, Tensor]] = {}

    def keep(site: Site, call: int, tensor: Tensor, batch: Batch) -> None:
        codes = pooled(tensor, batch.mask, pool, site)
        current.setdefault(site, {})[call] = codes.to("cpu", copy=True)

    count = 0
    with runner.ready():
        for batch, _ in runner.run(batches, sites, keep):
            count += 1
            rows = Batch(batch.rows)  # without the inputs, which a DataLoader's caller expects to be freed
            for site, calls in current.items():
                captured[site].append([(rows, codes) for codes in calls.values()])
            current.clear()
    for site, passes in captured.items():
        if 0 < len(passes) < count:
            if not site.from_pattern:
                raise InputError(f"The site {site.name!r} ran in only {len(passes)} of {count} batches.")
            passes.clear()
    require_captured(captured)
    return {name: in_row_order(name, pieces) for name, (_, pieces) in by_name(captured).items()}


def list_sites(
    model: nn.Module,
    inputs: Any,
    sites: Sites | None = None,
    *,
    tokenizer: Tokenizer | None = None,
    batch_size: int = 64,
    input_batch_dim: int | None = None,
) -> "pd.DataFrame":
    """A table of the sites that run on the first batch of `inputs`, in the order in which they finish.

    Its columns are `site`, a name that `capture` and `encode` accept; `module`, the class; and the `shape`
    and `dtype` of the tensor. A module that runs twice has a row for each call. `sites` narrows the table
    to some names or patterns. The other arguments are those of `encode`.
    """
    import pandas as pd

    if sites is None:
        sites = ["**", ROOT] if len(lineages(model)) > 1 else [ROOT]
    resolved = resolve(model, sites)
    runner = Runner(model, batch_size=batch_size, tokenizer=tokenizer, input_batch_dim=input_batch_dim)
    captured: list[tuple[Site, int, tuple[int, ...], str]] = []

    def note(site: Site, call: int, tensor: Tensor) -> None:
        captured.append((site, call, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")))

    with runner.ready(), hooked(model, resolved, note):
        args, kwargs, _ = runner.caller.arguments(next(runner.batches(inputs)))
        runner.model(*args, **kwargs)
    repeated = {site for site, call, *_ in captured if call}
    rows = [
        (f"{site.name}@{call}" if site in repeated else site.name, type(site.module).__name__, shape, dtype)
        for site, call, shape, dtype in captured
    ]
    return pd.DataFrame(rows, columns=["site", "module", "shape", "dtype"]).drop_duplicates(ignore_index=True)
