"""`encode` and `list_sites`: run a model over inputs, for the codes at its sites or for their shapes."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from repdiag.core.errors import InputError
from repdiag.core.progress import working
from repdiag.instrument.capture import BatchDim
from repdiag.instrument.runner import (
    LayoutOption,
    MaskOption,
    ModelRunner,
    Pool,
    RunOptions,
    SiteDescription,
    Tokenizer,
)
from repdiag.instrument.sites import Sites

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
    """The codes that a model gives some inputs, at some of its sites.

    The model runs in batches, in eval mode and without gradients, and is left as it was. The arguments from
    `mask` on are the *run options*, which every function that runs a model takes.

    Args:
        model: a torch module.
        inputs: n rows, as a tensor or array; a tuple of them, passed by position; a mapping, such as a
            tokenizer's output, passed by keyword; a list of texts; a Dataset; or a DataLoader or other
            iterable of batches. Of a batch like (x, label) the model gets as many items as its forward
            method requires. They go to the model's device and float type.
        sites: names and patterns, as for `capture`.
        pool: "mean", "max", "first" or "last" over a site's real positions or pixels; or a function of
            (codes, mask). [n, d] codes pass unchanged, and None pools nothing.
        mask: [n, positions], true where pooling looks. By default each site is pooled without the padding of
            the sequence that it follows, as attention_mask, decoder_attention_mask and their like give it.
            If the inputs hold no mask and this one has the form of padding, the model gets it too.
            Or {site or pattern: mask}, where a mask may also be an input's name, or None for every position.
        layout: a site's axes, as in "rows features positions" or "(rows positions) features", or
            {site or pattern: layout}. `list_sites` shows the defaults.
        tokenizer: turns a list of texts into token ids. It needs no padding token.
        prefix: text put before each text and left out of pooling, such as "The " for a causal language model.
            So is the start token before it, if that is the only token that the tokenizer adds.
        batch_size: the most rows in one pass. Texts of over 512 tokens come in smaller batches.
        batch_dim: the axis of a site's rows, or {site or pattern: axis}. `layout` says that too.
        input_batch_dim: 1 if the inputs are [positions, n, ...]. By default it is 0, unless the model starts
            with one of torch's layers that has `batch_first=False`.
        check: whether to run two rows alone, without padding, and warn where their codes differ.

    Returns:
        {site: [n, ...] tensor} on the CPU, in the float type that the model gave.

    Example:
        >>> import torch, repdiag
        >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
        >>> repdiag.encode(model, torch.randn(5, 3, 6, 6), "1", pool="mean")["1"].shape
        torch.Size([5, 8])
    """
    options = RunOptions(mask, layout, tokenizer, prefix, batch_size, batch_dim, input_batch_dim, check)
    if sites is None:
        raise InputError("sites must be a name or a list of names. repdiag.list_sites shows what there is.")
    with working("encode"):
        return ModelRunner(model, inputs, sites, options).codes(pool)


def list_sites(
    model: nn.Module, inputs: Any, sites: Sites | None = None, *, check: bool = False, **options: Any
) -> "pd.DataFrame":
    """A table of the sites that run on the first batch of `inputs`, in the order in which they finish.

    Args:
        model, inputs: as for `encode`.
        sites: names or patterns that narrow the table.
        check: whether to warn of the sites whose mean-pooled codes fail the self-check.
        **options: the other run options of `encode`, such as mask, layout and tokenizer.

    Returns:
        A row for each call of each site. `site` is a name that `capture` and `encode` accept, and `module`
        its class. `shape` and `dtype` are the tensor's. `layout` and `mask` say how `encode` would pool it,
        and `note` where it would warn of those, or refuse.

    Example:
        >>> import torch, repdiag
        >>> model = torch.nn.Sequential(torch.nn.Conv1d(3, 8, 1), torch.nn.Flatten())
        >>> repdiag.list_sites(model, torch.randn(5, 3, 6), "*")["layout"].tolist()
        ['rows features positions', 'rows features']
    """
    import pandas as pd

    run_options = RunOptions.from_keywords("list_sites", options | {"check": check})
    descriptions = ModelRunner(model, inputs, sites, run_options).describe()
    return pd.DataFrame(descriptions, columns=SiteDescription._fields).drop_duplicates(ignore_index=True)
