"""Gather the pooled codes of many batches, with whatever may be wrong with them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from repdiag.core.errors import InputError, at_sites
from repdiag.instrument.capture import by_name, require_captured
from repdiag.instrument.forward.batch import Batch
from repdiag.instrument.forward.check import Check
from repdiag.instrument.forward.pooling import Pool, pooled
from repdiag.instrument.forward.reading import Reading
from repdiag.instrument.forward.running import RowListener, Runner, in_row_order
from repdiag.instrument.nested import NoTensor
from repdiag.instrument.sites import Site


class _Piece(NamedTuple):
    """One call of one site in one batch."""

    call: int
    rows: Batch  # without the inputs, which a DataLoader's caller expects to be freed
    codes: Tensor
    warnings: Sequence[str]


def recorded(
    runner: Runner,
    batches: Iterable[Batch],
    sites: Sequence[Site],
    pool: Pool,
    check: Check,
    listener: RowListener = lambda *_: None,
    on_output: Callable[[tuple[Batch, Any]], None] = lambda _: None,
) -> tuple[dict[str, Tensor], list[str]]:
    """{name: the codes of all the batches, in row order}, and warnings that are yet to be raised.

    listener, on_output: are shown the same passes' tensors, and each batch with the model's output.
    """
    # A call that cannot be read is an error only if it turns out to be one that was asked for.
    captured: dict[Site, list[list[_Piece | NoTensor]]] = {site: [] for site in sites}
    current: dict[Site, dict[int, _Piece | NoTensor]] = defaultdict(dict)

    def keep(site: Site, call: int, tensor: Tensor, batch: Batch) -> None:
        try:
            codes = pooled(tensor, runner.reading, pool).to("cpu", copy=True)
        except NoTensor as error:
            return refuse(site, call, tensor, error)
        warnings = runner.reading.warnings if isinstance(pool, str) else ()
        current[site][call] = _Piece(call, Batch(batch.rows), codes, warnings)
        check.on_tensor(site, call, tensor, batch)
        listener(site, call, tensor, batch)

    def refuse(site: Site, call: int, _: Tensor, reading: Reading | NoTensor) -> None:
        if isinstance(reading, NoTensor):
            if not site.from_pattern and site.call in (None, "*", call):
                raise reading
            current[site][call] = reading.with_traceback(None)

    count = 0
    with runner.ready():
        for result in runner.run(batches, sites, keep, pooling=isinstance(pool, str), inspector=refuse):
            count += 1
            on_output(result)
            for site, calls in current.items():
                captured[site].append([calls[call] for call in sorted(calls)])
            current.clear()
        named, left_out = _readable(captured, count)
        sentences = at_sites(
            (name, clause) for name, (_, pieces) in named.items() for p in pieces for clause in p.warnings
        )
        codes = {
            name: in_row_order(name, [(p.rows, p.codes) for p in pieces])
            for name, (_, pieces) in named.items()
        }
        calls_of = {name: (site, pieces[0].call) for name, (site, pieces) in named.items()}
        return codes, left_out + sentences + check.warnings(calls_of)


def _readable(
    captured: dict[Site, list[list[_Piece | NoTensor]]], batches: int
) -> tuple[dict[str, tuple[Site, list[_Piece]]], list[str]]:
    """The pieces by name, without a pattern's that cannot be read, and a sentence about those."""
    for site, passes in captured.items():
        unreadable = all(isinstance(piece, NoTensor) for calls in passes for piece in calls)
        if site.from_pattern and (unreadable or len(passes) < batches):
            passes.clear()
        elif 0 < len(passes) < batches:
            raise InputError(f"The site {site.name!r} ran in only {len(passes)} of {batches} batches.")
    require_captured(captured)
    named, left_out = {}, []
    for name, (site, pieces) in by_name(captured).items():
        if (error := next((piece for piece in pieces if isinstance(piece, NoTensor)), None)) is None:
            named[name] = site, [piece for piece in pieces if isinstance(piece, _Piece)]
        elif site.from_pattern:
            left_out.append(f"{name!r} is left out. {error}")
        else:
            raise error
    return named, left_out
