"""At every site of many architectures, a padded batch gives each row's own code, or the user is told.

`python tests/instrument/test_zoo.py` prints the counts.
"""

import collections
import runpy
import warnings
from collections.abc import Mapping
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence

import repdiag

ZOO = runpy.run_path(str(Path(__file__).with_name("zoo.py")))["ZOO"]


def first_tensor(value):
    if isinstance(value, PackedSequence):
        return value.data[None]
    if isinstance(value, Mapping | tuple | list):
        found = map(first_tensor, value.values() if isinstance(value, Mapping) else value)
        return next((tensor for tensor in found if tensor is not None), None)
    return value if isinstance(value, torch.Tensor) and value.ndim else None


def by_plain_hooks(model, inputs):
    """{module's name: its output at each call}."""
    outputs = collections.defaultdict(list)

    def keep(name):
        def hook(module, args, output):
            if (tensor := first_tensor(output)) is not None:
                outputs[name or "."].append(tensor.clone())

        return hook

    modules = model.named_modules(remove_duplicate=False)
    hooks = [module.register_forward_hook(keep(name)) for name, module in modules]
    with torch.no_grad():
        model(**inputs)
    for hook in hooks:
        hook.remove()
    return outputs


def expected_codes(site, outputs, pixels):
    """The mean over each axis whose size differs between the rows; or else over the pixels."""
    name, _, call = site.partition("@")
    rows = [output[name][int(call or 0)].float() for output in outputs]
    axes = [axis for axis in range(rows[0].ndim) if len({row.shape[axis] for row in rows}) > 1]
    if not axes and rows[0].ndim > 2:
        axes = [axis for axis, size in enumerate(rows[0].shape) if size in pixels]
    return torch.stack([(row.mean(axes) if axes else row).flatten() for row in rows])


def encoded(model, inputs, sites):
    """The codes, and the warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        codes = repdiag.encode(model, inputs, sites, pool="mean")
    return codes, " ".join(str(w.message) for w in caught if w.category is repdiag.RepdiagWarning)


def verdicts(entry):
    """{site: "right", "warned", "refused" or "wrong"}."""
    torch.manual_seed(0)
    model, (batch, rows) = entry.build().eval(), entry.inputs()
    outputs = [by_plain_hooks(model, row) for row in rows]
    table = repdiag.list_sites(model, batch)
    noted, found = table["note"] != "", {}
    for sites in [list(table["site"][~noted]), *([site] for site in table["site"][noted])]:
        try:
            codes, told = encoded(model, batch, sites)
        except repdiag.InputError:
            assert len(sites) == 1, "list_sites gave no notice of a refusal"
            found[sites[0]] = "refused"
            continue
        for site in sites:
            if repr(site) in told:
                found[site] = "warned"
                continue
            ours, expected = (
                codes[site].float().reshape(len(rows), -1),
                expected_codes(site, outputs, entry.pixels),
            )
            same = ours.shape == expected.shape and (ours - expected).norm() <= 1e-4 * expected.norm() + 1e-6
            found[site] = "right" if same else "wrong"
    return found


@pytest.mark.parametrize("name", ZOO)
def test_no_site_is_silently_wrong(name):
    found = verdicts(ZOO[name])
    assert not [site for site, verdict in found.items() if verdict == "wrong"]
    assert [found[site] for site in ZOO[name].blocks] == ["right"] * len(ZOO[name].blocks)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", [name for name, entry in ZOO.items() if entry.blocks])
def test_ordinary_blocks_raise_no_alarm(name, dtype):
    model, (batch, _) = ZOO[name].build().to(dtype), ZOO[name].inputs()
    with warnings.catch_warnings():
        warnings.simplefilter("error", repdiag.RepdiagWarning)
        for pool in ("mean", "last", None):
            assert list(repdiag.encode(model, batch, ZOO[name].blocks, pool=pool)) == ZOO[name].blocks


if __name__ == "__main__":
    import pandas as pd

    counts = {name: collections.Counter(verdicts(entry).values()) for name, entry in ZOO.items()}
    counts[f"All {len(ZOO)}"] = sum(counts.values(), collections.Counter())
    columns = ["right", "warned", "refused", "wrong"]
    print(
        pd.DataFrame(
            {name: [count[c] for c in columns] for name, count in counts.items()}, columns
        ).T.to_string()
    )
