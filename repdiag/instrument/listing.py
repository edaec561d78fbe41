"""`list_sites`: what there is to capture in a model."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from repdiag.instrument.running import Runner
from repdiag.instrument.sites import ROOT, Site, Sites, lineages, resolve
from repdiag.instrument.taps import tapped
from repdiag.instrument.texts import Tokenizer

if TYPE_CHECKING:
    import pandas as pd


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
    heard: list[tuple[Site, int, tuple[int, ...], str]] = []

    def note(site: Site, call: int, tensor: Tensor) -> None:
        heard.append((site, call, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")))

    with runner.ready(), tapped(model, resolved, note):
        args, kwargs, _ = runner.caller.arguments(next(runner.batches(inputs)))
        runner.model(*args, **kwargs)
    repeated = {site for site, call, *_ in heard if call}
    rows = [
        (f"{site.name}@{call}" if site in repeated else site.name, type(site.module).__name__, shape, dtype)
        for site, call, shape, dtype in heard
    ]
    return pd.DataFrame(rows, columns=["site", "module", "shape", "dtype"]).drop_duplicates(ignore_index=True)
