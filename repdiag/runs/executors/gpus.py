"""Sharing this machine's GPUs among a sweep's workers.

Run as a program, this prints what each GPU can do. The sweep asks it in that way because a process that has
looked at a GPU holds some of its memory until it ends.
"""

import json
import os
import sys
from collections.abc import Collection
from typing import NamedTuple

import torch

from repdiag.core.errors import InputError, warn
from repdiag.runs.executors.local import start_module, workers_for_cores
from repdiag.runs.training.devices import fault_of, resolve_device

WORKER_BYTES = 3 * 2**29  # an allowance for CUDA's context, its libraries and a built-in task


class Gpu(NamedTuple):
    """One GPU: why it cannot be used, if it cannot, and how much of its memory is free."""

    name: str  # as CUDA_VISIBLE_DEVICES has it
    fault: str | None
    free_bytes: int


def place_workers(
    asked: Collection[str | None], *, workers: int | None, threads: int, bf16: bool = False
) -> tuple[str, list[str]]:
    """Choose the CPU or the GPUs for a sweep, and give each worker a GPU that has room for it.

    Args:
        asked: The runs' `device` options, with None for a user's function, which picks its own.
        workers: How many the user asked for, if they did.
        threads: Of each worker.

    Returns:
        The kind of device that "auto" stands for in every run, and a GPU's name for each worker.
    """
    present = torch.cuda.is_available()
    for name in filter(None, asked):
        if not present or name == "mps":
            resolve_device(name, bf16=bf16)  # for its error or its warning
    if not present or set(asked) <= {"cpu", "mps"}:
        return "cpu", []
    gpus = survey(bf16)
    usable = [gpu for gpu in gpus if gpu.fault is None]
    faults = [f"GPU {gpu.name} {gpu.fault}" for gpu in gpus if gpu.fault]
    if "cuda" in asked and not usable:
        raise InputError(f"device is 'cuda', but {'; '.join(faults)}. Use device 'cpu' or 'auto'.")
    warn(f"The sweep passes over a GPU: {fault}." for fault in faults)
    cores = workers_for_cores(threads)
    seats = []  # a GPU's name for each worker that it has room for, taking the GPUs in turn
    for turn in range(cores):
        seats += [gpu.name for gpu in usable if turn < gpu.free_bytes // WORKER_BYTES]
    if usable and set(asked) <= {"auto", "cpu"} and workers is None and len(seats) < cores:
        # A step is many tiny operations, so a worker on a GPU cannot be counted on to outrun one on a core.
        reason = f"which takes {cores} workers where the GPUs' free memory takes {len(seats)}"
        warn([f"The sweep uses the CPU, {reason}. To use the GPUs anyway, set device to 'cuda'."])
        return "cpu", []
    if not usable:
        return "cpu", []
    return "cuda", seats[:cores] or [max(usable, key=lambda gpu: gpu.free_bytes).name]


def survey(bf16: bool) -> list[Gpu]:
    """Try each visible GPU, in a process of its own."""
    with start_module(__name__, {}) as process:
        output, _ = process.communicate(json.dumps(bf16))
    if process.returncode:
        fault = f"could not be tried: the trial's process ended with status {process.returncode}"
        return [Gpu(name, fault, 0) for name in visible_gpus()]
    return [Gpu(*entry) for entry in json.loads(output.splitlines()[-1])]


def visible_gpus() -> list[str]:
    """The CUDA devices that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in listed.split(",")][:count] if listed else list(map(str, range(count)))


def main() -> None:
    bf16, gpus = json.load(sys.stdin), []
    for index, name in enumerate(visible_gpus()):
        fault = fault_of(torch.device("cuda", index), bf16)
        gpus.append(Gpu(name, fault, 0 if fault else torch.cuda.mem_get_info(index)[0]))
    print(json.dumps(gpus))


if __name__ == "__main__":
    main()
