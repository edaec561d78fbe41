"""`ModelRunner`: one model, its inputs and some of its sites, and the things that can be asked of them."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from repdiag.core.errors import InputError, require_count, warn
from repdiag.instrument.input_forms import as_texts
from repdiag.instrument.nested import NoTensor, moved
from repdiag.instrument.runner.adapters import TorchAdapter, adapter_for
from repdiag.instrument.runner.generation import Generated, generate
from repdiag.instrument.runner.heads import Head
from repdiag.instrument.runner.inputs.batch import Batch
from repdiag.instrument.runner.inputs.batching import Batcher
from repdiag.instrument.runner.inputs.texts import Tokens, tokenize, unpadded
from repdiag.instrument.runner.joining import place_of
from repdiag.instrument.runner.layout.check import SelfCheck
from repdiag.instrument.runner.layout.notation import format_layout
from repdiag.instrument.runner.layout.site_mask import mask_source, site_mask
from repdiag.instrument.runner.no_trace import leaving_no_trace
from repdiag.instrument.runner.options import RunOptions
from repdiag.instrument.runner.outputs import OutputReader, Outputs
from repdiag.instrument.runner.passes import Activation, Listener, Passes, SiteCall
from repdiag.instrument.runner.pooling import Pool, require_pool
from repdiag.instrument.runner.recording import Recorded, Recorder, SiteValues
from repdiag.instrument.sites import Site, Sites, resolve, unwrap

# Whose output to keep: every row's, none, or that of some distinct rows, in the order given
Keep = bool | np.ndarray


class Edit(NamedTuple):
    """New values for a site. Both tensors have the shape of its `SiteValues`."""

    values: Tensor
    where: Tensor  # false where the model's own values stay


class SiteDescription(NamedTuple):
    """One call of a site in one batch: a row of `repdiag.list_sites`, which explains the fields."""

    site: str
    module: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    mask: str
    note: str


@dataclass(frozen=True)
class _Plan:
    """What is fixed by the first of several runs on the same inputs."""

    passes: Passes
    batches: list[Batch]
    # For each traced name: its site, and which of the site's calls it is in each batch
    calls: Mapping[str, tuple[Site, list[int]]]

    @property
    def rows(self) -> int:
        return sum(map(len, self.batches))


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
        self._plan: _Plan | None = None

    def codes(self, pool: Pool = None) -> dict[str, Tensor]:
        """{site: [n, ...] codes}, pooled as `repdiag.encode` describes. No batch of inputs is kept."""
        return self.codes_and_heads(pool, rows=0)[0]

    def codes_and_heads(self, pool: Pool, rows: int) -> tuple[dict[str, Tensor], tuple[Head, ...]]:
        """The codes, and from the same passes the decisions of the model's heads, if it has any.

        rows: how many the inputs hold. With 0, no head is read.
        """
        require_pool(pool)
        adapter = self._adapter()
        reads_heads = rows > 0 and adapter.decides
        if not reads_heads:
            adapter.skip_output(self._sites)

        def record(mix_lengths: bool) -> tuple[Recorded, OutputReader]:
            batcher = Batcher(adapter, self.options, mix_lengths, full_width=pool is None)
            passes = Passes(adapter, self._sites, self.options)
            recorder = Recorder(passes, pool, check=self.options.check)
            reader = OutputReader(passes, rows, np.arange(0), None)
            for batch in batcher.batches(self._inputs):
                done = recorder.run(batch)
                if reads_heads and batch.rows.max() < rows:  # too many rows are for the caller to refuse
                    reader.add(batch, done.output)
                del done  # before the next batch's output is made
            return recorder.finish(), reader

        with leaving_no_trace(self._model, self._inputs):
            recorded, reader = record(mix_lengths=adapter.ignores_padding)
            if self._should_drop_padding(recorded, adapter):
                recorded, reader = record(mix_lengths=False)
        warn(recorded.warnings)
        return recorded.codes(), reader.finish().heads

    def trace(self, *, keep: Keep = True) -> tuple[dict[str, SiteValues], Outputs]:
        """The sites' unpooled activations and the model's outputs, from the same passes.

        The activations are those that an edit would replace: as they are before the model's other hooks.
        """
        adapter = self._adapter()

        def record(mix_lengths: bool) -> tuple[Recorded, OutputReader]:
            batcher = Batcher(adapter, self.options, mix_lengths, full_width=True)
            batches = list(batcher.batches(self._inputs))
            passes = Passes(adapter, self._sites, self.options, hooks_first=True)
            plan = _Plan(passes, batches, calls={})
            recorder = Recorder(passes, None, check=self.options.check, with_masks=True)
            reader = _output_reader(plan, keep, recorder.check)
            for batch in batches:
                reader.add(batch, recorder.run(batch).output)
            recorded = recorder.finish()
            self._plan = dataclasses.replace(plan, calls=recorded.calls())
            return recorded, reader

        with leaving_no_trace(self._model, self._inputs):
            recorded, reader = record(mix_lengths=adapter.ignores_padding)
            if self._should_drop_padding(recorded, adapter):
                del recorded, reader
                recorded, reader = record(mix_lengths=False)
        warn(recorded.warnings)
        return recorded.site_values(), reader.finish()

    def outputs(self, edits: Mapping[str, Edit] | None = None, *, keep: Keep = True) -> Outputs:
        """The model's outputs, with `edits` in place of the activations at some of the sites.

        keep: whose output goes into `Outputs.value`: True for all rows, False for none, or row numbers. The
            heads' decisions always cover all rows, and take next to no memory.
        """
        if self._plan is None:
            _, unedited = self.trace(keep=False if edits else keep)
            if not edits:
                return unedited
        assert self._plan is not None
        plan = self._plan
        reader = _output_reader(plan, keep)
        with leaving_no_trace(self._model, self._inputs):
            for number, batch in enumerate(plan.batches):
                done = plan.passes.run(batch, _editor(edits or {}, plan, number))
                reader.add(batch, done.output)
                del done  # before the next batch's logits are made
        return reader.finish()

    def call(self) -> Any:
        """The model's output for inputs that fit in one batch, as it returns it, but on the CPU."""
        adapter = self._adapter()
        with leaving_no_trace(self._model, self._inputs):
            (batch,) = Batcher(adapter, self.options, mix_lengths=False, full_width=True).batches(
                self._inputs
            )
            return moved(adapter.call(batch), torch.device("cpu"))

    def describe(self) -> list[SiteDescription]:
        """How each site is read in the first batch, in the order in which they finish. By default, all.

        With the `check` option, that batch's mean-pooled codes are self-checked too.
        """
        adapter = self._adapter()
        sites = self._sites or resolve(self._model, adapter.all_sites())
        adapter.skip_output(sites)
        batcher = Batcher(adapter, self.options, adapter.ignores_padding, full_width=False)
        passes = Passes(adapter, sites, self.options)
        check = SelfCheck(passes, "mean")
        with leaving_no_trace(self._model, self._inputs):
            batch = next(batcher.batches(self._inputs))
            if self.options.check:
                check.before_pass(batch)
            done = passes.run(batch, check.listen, needs_positions=True)
            check.after_pass(done)
            counts = done.call_counts
            descriptions = [_described(one, counts[one.site] > 1) for one in done.site_calls]
            without_note = {}
            for one, description in zip(done.site_calls, descriptions, strict=True):
                if not description.note:
                    without_note[description.site] = (one.site, one.call)
            warn(check.verdict(without_note).warnings)
        return descriptions

    def generate(
        self, max_new_tokens: int = 32, *, stop: str | None = None, spelt: Collection[int] = ()
    ) -> Generated:
        """Each prompt's greedy answer from a Hugging Face model, as it would be for that prompt alone.

        The inputs are texts, or a tokenizer's output with padding on either side.

        max_new_tokens: the most tokens in an answer. Reasoning before it does not count.
        stop: a text that ends an answer as the model's own end token does, such as a line break.
        spelt: the special tokens that belong in an answer's text, as the unknown token always does.
        """
        require_count(max_new_tokens, "max_new_tokens")
        prompts = self.tokens()
        with leaving_no_trace(self._model, self._inputs):
            return generate(self._adapter(), prompts, self.options, max_new_tokens, stop, spelt)

    def tokens(self, *, with_offsets: bool = False) -> list[Tokens]:
        """Each row's tokens as the model gets them. The inputs must be texts, or a tokenizer's output."""
        texts = as_texts(self._inputs)
        if texts is not None:
            return tokenize(texts, self.options.tokenizer, self.options.prefix, with_offsets=with_offsets)
        if not isinstance(self._inputs, Mapping) or "input_ids" not in self._inputs or self.options.prefix:
            raise InputError(
                "inputs must be texts or, without a prefix, a tokenizer's output, but is a "
                f"{type(self._inputs).__name__}."
            )
        return unpadded(self._inputs)

    def attends_both_ways(self) -> bool:
        """Whether the model says that its first site is in a part that is not causal, as an encoder is."""
        return self._adapter().attends_both_ways(self._sites[0])

    def _adapter(self) -> TorchAdapter:
        return adapter_for(self._model, self.options.input_batch_dim)

    def _should_drop_padding(self, recorded: Recorded, adapter: TorchAdapter) -> bool:
        """True if padding changed the codes of texts. That padding is ours, so they can run without it."""
        return recorded.padding_matters and adapter.ignores_padding and as_texts(self._inputs) is not None


def _output_reader(plan: _Plan, keep: Keep, check: SelfCheck | None = None) -> OutputReader:
    if isinstance(keep, bool):
        keep = np.arange(plan.rows if keep else 0)
    return OutputReader(plan.passes, plan.rows, np.array(keep, np.int64), check)


def _editor(edits: Mapping[str, Edit], plan: _Plan, batch_number: int) -> Listener:
    """The listener that makes `edits` in one of the plan's batches."""
    by_call = {}
    for name, edit in edits.items():
        site, calls = plan.calls[name]
        by_call[site, calls[batch_number]] = edit

    def listen(activation: Activation) -> Tensor | None:
        edit = by_call.get((activation.site, activation.call))
        if edit is None:
            return None
        own = activation.tensor
        place = place_of(activation.layout.batch.rows, own)
        return torch.where(edit.where[place].to(own.device), edit.values[place].to(own), own)

    return listen


def _described(one: SiteCall, is_repeated: bool) -> SiteDescription:
    layout = mask = ""
    if isinstance(one.layout, NoTensor):
        notes = [str(one.layout)]
    else:
        layout = format_layout(one.layout.notation)
        try:
            mask = mask_source(one.layout)
            notes = [*filter(None, [one.layout.doubt]), *site_mask(one.layout).warnings]
        except NoTensor as error:
            notes = [str(error)]
    name = f"{one.site.name}@{one.call}" if is_repeated else one.site.name
    module = type(one.site.module).__name__
    return SiteDescription(name, module, one.shape, one.dtype, layout, mask, " ".join(notes))
