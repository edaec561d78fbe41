"""`ModelRunner`: one model, its inputs and some of its sites, and the things that can be asked of them."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, require_count, warn
from repdiag.core.progress import counted
from repdiag.instrument.input_forms import as_texts
from repdiag.instrument.nested import NoTensor, moved
from repdiag.instrument.runner.adapters import TorchAdapter, adapter_for
from repdiag.instrument.runner.generation import Answer, AnswerFormat, generate
from repdiag.instrument.runner.heads import Head
from repdiag.instrument.runner.inputs.batch import Batch, place_of
from repdiag.instrument.runner.inputs.batching import Batcher
from repdiag.instrument.runner.inputs.texts import Tokens, tokenize
from repdiag.instrument.runner.layout.check import SelfCheck
from repdiag.instrument.runner.layout.site_layout import SiteLayout
from repdiag.instrument.runner.no_trace import leaving_no_trace
from repdiag.instrument.runner.options import RunOptions
from repdiag.instrument.runner.outputs import OutputReader, Outputs
from repdiag.instrument.runner.passes import Listener, Passes
from repdiag.instrument.runner.pooling import Pool, mask_source, require_pool, site_mask
from repdiag.instrument.runner.recording import Recorder, SiteValues
from repdiag.instrument.sites import Site, Sites, all_sites, resolve, unwrap

# Whose output to keep: every row's, none, or that of some distinct rows, in the order given
Keep = bool | np.ndarray


class SiteDescription(NamedTuple):
    """One call of a site in one batch: a row of `repdiag.list_sites`, which explains the fields."""

    site: str
    module: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    mask: str
    note: str


class ModelRunner:
    """Runs one model on one set of inputs: in batches, in eval mode, without gradients, leaving no trace.

    Args:
        model: a torch module, or a wrapper around one.
        inputs: in any form that `repdiag.encode` takes.
        sites: the names and patterns of the sites to read or edit, if any.
        options: how to run the model.

    Example:
        >>> import torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 3))
        >>> runner = ModelRunner(model, torch.randn(5, 4), "0", RunOptions(batch_size=2))
        >>> runner.codes()["0"].shape, runner.outputs().heads[0].decisions.shape
        (torch.Size([5, 8]), torch.Size([5]))
    """

    def __init__(
        self, model: nn.Module, inputs: Any, sites: Sites | None = None, options: RunOptions | None = None
    ) -> None:
        self.options = options or RunOptions()
        self._model = unwrap(model)
        self._inputs = inputs
        self._sites = [] if sites is None else resolve(model, sites)
        # What `trace` fixes for the edits after it: the passes, the batches, and each name's call in each
        self._passes: Passes
        self._batches: list[Batch] = []
        self._calls: dict[str, list[tuple[Site, int]]] = {}

    @property
    def takes_rows_second(self) -> bool:
        """Whether arrays of inputs are [positions, n, ...]."""
        return self._adapter().input_batch_dim == 1

    def codes(self, pool: Pool = None) -> dict[str, Tensor]:
        """{site: [n, ...] codes}, pooled as `repdiag.encode` describes. No batch of inputs is kept."""
        return self.codes_and_heads(pool, with_heads=False)[0]

    def codes_and_heads(self, pool: Pool, *, with_heads: bool) -> tuple[dict[str, Tensor], tuple[Head, ...]]:
        """The codes and, from the same passes, the decisions of the model's heads, if it has any."""
        require_pool(pool)
        adapter = self._adapter()
        with_heads = with_heads and adapter.decides
        if not with_heads:
            adapter.skip_output(self._sites)
        recorder, outputs = self._record(adapter, pool, keep=False if with_heads else None, to_edit=False)
        return {name: recorder.codes(name) for name in recorder.named}, outputs.heads

    def trace(self, *, keep: Keep = True) -> tuple[dict[str, SiteValues], Outputs]:
        """The sites' unpooled activations and the model's outputs, from the same passes.

        The activations are those that an edit would replace: as they are before the model's other hooks.
        """
        recorder, outputs = self._record(self._adapter(), None, keep=keep, to_edit=True)
        self._passes = recorder.passes
        for name, (site, pieces) in recorder.named.items():
            self._calls[name] = [(site, piece.call) for piece in pieces]
        return {name: recorder.site_values(name) for name in recorder.named}, outputs

    def outputs(self, *, keep: Keep = True) -> Outputs:
        """The model's outputs.

        keep: whose output goes into `Outputs.value`: True for all rows, False for none, or row numbers. The
            heads' decisions always cover all rows, and take next to no memory.
        """
        return self.trace(keep=keep)[1]

    def edited(self, name: str, values: Tensor, where: Tensor, *, keep: Keep) -> Outputs:
        """The outputs when a traced site has `values` wherever `where` is true. Both have its shape."""
        reader = OutputReader(self._passes, self._kept_rows(keep))
        with leaving_no_trace(self._model, self._inputs):
            for batch, call in zip(counted(self._batches), self._calls[name], strict=True):
                reader.add(batch, self._passes.run(batch, _editor(call, values, where)))
        return reader.finish()

    def call(self) -> Any:
        """The model's output for inputs that fit in one batch, as it returns it, but on the CPU."""
        adapter = self._adapter()
        batcher = Batcher(adapter, self.options, mix_lengths=False, full_width=True)
        with leaving_no_trace(self._model, self._inputs):
            (batch,) = batcher.batches(self._inputs)
            return moved(adapter.call(batch), "cpu")

    def describe(self) -> list[SiteDescription]:
        """How each site is read in the first batch, in the order in which they finish. By default, all.

        With the `check` option, that batch's mean-pooled codes are self-checked too.
        """
        adapter = self._adapter()
        sites = self._sites or resolve(self._model, all_sites(self._model))
        adapter.skip_output(sites)
        batcher = Batcher(adapter, self.options, adapter.ignores_padding, full_width=False)
        passes = Passes(adapter, sites, self.options)
        check = SelfCheck(passes, "mean")
        calls: dict[tuple[Site, int], SiteDescription] = {}

        def note(layout: SiteLayout, tensor: Tensor) -> None:
            calls[layout.site, layout.call] = description = _described(layout, tensor)
            if self.options.check and not description.note:
                check.keep((layout.site, layout.call), layout, layout.rows_first(tensor))

        with leaving_no_trace(self._model, self._inputs):
            batch = next(batcher.batches(self._inputs))
            passes.vary_lengths(batch)
            passes.vary_rows(batch)  # first, so that no tensor is held back and loses its place
            check.offer(batch, 0)
            passes.run(batch, note)
            counts = Counter(site for site, _ in calls)
            for (site, call), description in calls.items():
                if counts[site] > 1:
                    calls[site, call] = description._replace(site=f"{site.name}@{call}")
            warn(check.warnings({one.site: key for key, one in calls.items() if not one.note}))
        return list(calls.values())

    def generate(
        self, max_new_tokens: int = 32, *, stop: str | None = None, spelt: Collection[int] = ()
    ) -> list[Answer]:
        """Each text's greedy answer from a Hugging Face model, as it would be for that text alone.

        max_new_tokens: the most tokens in an answer. Reasoning before it does not count.
        stop: a text that ends an answer as the model's own end token does, such as a line break.
        spelt: the special tokens that belong in an answer's text, as the unknown token always does.
        """
        require_count(max_new_tokens, "max_new_tokens")
        prompts, adapter = self.tokens(), self._adapter()
        form = AnswerFormat(adapter, self.options.tokenizer, max_new_tokens, stop, spelt)
        with leaving_no_trace(self._model, self._inputs):
            return generate(adapter, prompts, self.options.batch_size, form)

    def tokens(self, *, with_offsets: bool = False) -> list[Tokens]:
        """Each text's tokens as the model gets them."""
        texts = as_texts(self._inputs)
        if texts is None:
            raise InputError(f"inputs must be texts, but is a {type(self._inputs).__name__}.")
        return tokenize(texts, self.options.tokenizer, self.options.prefix, with_offsets=with_offsets)

    def _adapter(self) -> TorchAdapter:
        return adapter_for(self._model, self.options.input_batch_dim)

    def _record(
        self, adapter: TorchAdapter, pool: Pool, *, keep: Keep | None, to_edit: bool
    ) -> tuple[Recorder, Outputs]:
        """Run all the inputs. If padding changes the codes of texts, they are run again without it.

        keep: as for `outputs`, or None to leave the output unread.
        to_edit: whether to record for `trace`.
        """
        with leaving_no_trace(self._model, self._inputs):
            for mix_lengths in (True, False) if adapter.ignores_padding else (False,):
                batcher = Batcher(adapter, self.options, mix_lengths, full_width=pool is None)
                batches: Iterable[Batch] = batcher.batches(self._inputs)
                if to_edit:
                    self._batches = batches = list(batches)
                passes = Passes(adapter, self._sites, self.options, to_edit=to_edit)
                recorder = Recorder(passes, pool)
                reader = OutputReader(passes, self._kept_rows(keep), recorder.check if to_edit else None)
                for batch in counted(batches):
                    if keep is None:
                        recorder.run(batch)
                    else:
                        reader.add(batch, recorder.run(batch))
                warnings = recorder.finish()
                if not recorder.check.padding_matters or as_texts(self._inputs) is None:
                    break
        warn(warnings)
        return recorder, reader.finish()

    def _kept_rows(self, keep: Keep | None) -> list[int]:
        if keep is None or isinstance(keep, bool):
            return list(range(sum(map(len, self._batches)) if keep else 0))
        return np.asarray(keep, np.int64).tolist()


def _editor(call: tuple[Site, int], values: Tensor, where: Tensor) -> Listener:
    """The listener that makes an edit at one call of a site."""

    def listen(layout: SiteLayout, tensor: Tensor) -> Tensor | None:
        if (layout.site, layout.call) != call:
            return None
        own = layout.rows_first(tensor)
        place = place_of(layout.batch.rows, own)
        edited = torch.where(where[place].to(own.device), values[place].to(own), own)
        return layout.as_in_model(edited)

    return listen


def _described(layout: SiteLayout, tensor: Tensor) -> SiteDescription:
    notation = mask = ""
    try:
        notation = layout.notation
        mask = mask_source(layout)
        note = " ".join([*layout.doubts, *site_mask(layout).warnings])
    except NoTensor as error:
        note = str(error)
    module, dtype = type(layout.site.module).__name__, str(tensor.dtype).removeprefix("torch.")
    return SiteDescription(layout.site.name, module, tuple(tensor.shape), dtype, notation, mask, note)
