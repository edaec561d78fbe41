"""`encode` and `list_sites`: run a model over inputs, for the codes at its sites or for their shapes."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from repdiag.core.errors import warn
from repdiag.instrument.capture import BatchDim
from repdiag.instrument.forward.batching import MaskOption
from repdiag.instrument.forward.check import Check
from repdiag.instrument.forward.layout import LayoutOption, format_layout
from repdiag.instrument.forward.pooling import Pool, check_pool
from repdiag.instrument.forward.reading import Reading
from repdiag.instrument.forward.recording import recorded
from repdiag.instrument.forward.running import Runner
from repdiag.instrument.forward.texts import Tokenizer, as_texts
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.sites import ROOT, Site, Sites, lineages, resolve

if TYPE_CHECKING:
    import pandas as pd


def encode(
    model: nn.Module,
    inputs: Any,
    sites: Sites,
    *,
    pool: Pool = None,
    mask: MaskOption = None,
    layout: LayoutOption = None,
    tokenizer: Tokenizer | None = None,
    prefix: str = "",
    batch_size: int = 64,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
    check: bool = True,
) -> dict[str, Tensor]:
    """{site: CPU tensor with one row for each input}, computed in batches, in eval mode, without gradients.

    inputs: a tensor or array; a tuple of them, passed by position; a mapping, such as a tokenizer's output,
        passed by keyword; a list of texts; a Dataset; or a DataLoader or other iterable of batches. Of a
        batch like (x, label) the model gets as many items as its forward method requires.
    sites: names and patterns, as for `capture`.
    pool: "mean", "max", "first" or "last" over a site's real positions or pixels; or a function of
        (codes, mask). [n, d] codes pass unchanged.
    mask: [n, positions], true where pooling looks. By default each site is pooled without the padding of
        the sequence that it follows, as attention_mask, decoder_attention_mask and their like give it.
        If the inputs hold no mask and this one has the form of padding, the model gets it too.
        Or {site or pattern: mask}, where a mask may also be an input's name, or None for every position.
    layout: a site's axes, as in "rows features positions" or "(rows positions) features", or
        {site or pattern: layout}. `list_sites` shows the defaults.
    tokenizer: turns a list of texts into token ids. It needs no padding token.
    prefix: text put before each text and left out of pooling, such as "The " for a causal language model.
    batch_dim: the axis of a site's rows, or {site or pattern: axis}. `layout` says that too.
    input_batch_dim: 1 if the inputs are [positions, n, ...]. By default it is 0, unless the model starts
        with one of torch's layers that has `batch_first=False`.
    check: whether to run a row or two alone, without their padding, and warn where their codes differ.

    Inputs go to the model's device and float type; codes keep the type that the model gave them.
    """
    check_pool(pool)
    resolved = resolve(model, sites)
    runner = Runner(
        model,
        batch_size=batch_size,
        tokenizer=tokenizer,
        prefix=prefix,
        layout=layout,
        batch_dim=batch_dim,
        input_batch_dim=input_batch_dim,
        full_width=pool is None,
        check=check,
    )
    runner.caller.needs_only(resolved)
    checker = Check(runner, pool)
    codes, warnings = recorded(runner, runner.batches(inputs, mask), resolved, pool, checker)
    if checker.padding_matters and runner.batching.mix_lengths and as_texts(inputs):
        runner.batching.mix_lengths = False  # the padding is ours, so it can be done without
        codes, warnings = recorded(runner, runner.batches(inputs, mask), resolved, pool, checker)
    warn(warnings)
    return codes


def list_sites(
    model: nn.Module,
    inputs: Any,
    sites: Sites | None = None,
    *,
    mask: MaskOption = None,
    layout: LayoutOption = None,
    tokenizer: Tokenizer | None = None,
    batch_size: int = 64,
    batch_dim: BatchDim = None,
    input_batch_dim: int | None = None,
) -> "pd.DataFrame":
    """A table of the sites that run on the first batch of `inputs`, in the order in which they finish.

    Its columns are `site`, a name that `capture` and `encode` accept; `module`, the class; the `shape`
    and `dtype` of the tensor; the `layout` and the `mask` with which `encode` would pool it; and a `note`
    where it would warn of those, or refuse. A module that runs twice has a row for each call. `sites` narrows
    the table to some names or patterns. The other arguments are those of `encode`.
    """
    import pandas as pd

    if sites is None:
        sites = ["**", ROOT] if len(lineages(model)) > 1 else [ROOT]
    resolved = resolve(model, sites)
    runner = Runner(
        model,
        batch_size=batch_size,
        tokenizer=tokenizer,
        layout=layout,
        batch_dim=batch_dim,
        input_batch_dim=input_batch_dim,
    )
    runner.caller.needs_only(resolved)
    found: dict[tuple[Site, int], tuple[Any, ...]] = {}

    def note(site: Site, call: int, tensor: Tensor, reading: Reading | NoTensor) -> None:
        found.pop((site, call), None)  # of a batch that runs twice, the second pass gives the order
        found[site, call] = (
            tuple(tensor.shape),
            str(tensor.dtype).removeprefix("torch."),
            *_described(reading),
        )

    with runner.ready():
        next(
            runner.run(runner.batches(inputs, mask), resolved, lambda *_: None, pooling=True, inspector=note)
        )
    repeated = {site for site, call in found if call}
    rows = [
        (f"{site.name}@{call}" if site in repeated else site.name, type(site.module).__name__, *columns)
        for (site, call), columns in found.items()
    ]
    columns = ["site", "module", "shape", "dtype", "layout", "mask", "note"]
    return pd.DataFrame(rows, columns=columns).drop_duplicates(ignore_index=True)


def _described(reading: Reading | NoTensor) -> tuple[str, str, str]:
    if isinstance(reading, NoTensor):
        return "", "", str(reading)
    try:
        return format_layout(reading.layout), reading.mask_name, " ".join(reading.warnings)
    except NoTensor as error:
        return format_layout(reading.layout), "", str(error)
