"""The program that a local worker runs: a job on each line of its input, a reply on each of its output."""

import gc
import json
import os
import queue
import signal
import sys
import threading

from repdiag.runs.executors.jobs import Job, attempt
from repdiag.runs.interrupts import Interrupted


def main() -> None:
    gc.set_threshold(100_000)  # or Python walks the libraries' objects again and again as they load
    # The pipes get descriptors of their own, so that nothing a job reads or prints can disturb them.
    orders, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()

    def listen() -> None:
        try:
            for line in orders:
                if line.strip():
                    jobs.put(Job(**json.loads(line)))
                else:
                    signal.raise_signal(signal.SIGTERM)
        finally:
            # The pipe closes however the parent ends. Leave at once, so that the next command finds
            # the locks free; every file is written atomically.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            error = attempt(jobs.get())
            # A failure may leave a process unfit for more, as a CUDA error does.
            is_reusable = error is None and not _changed_torch_settings()
            print(json.dumps([error, is_reusable]), file=replies, flush=True)
    except Interrupted as stop:
        os._exit(128 + stop.number)


def _changed_torch_settings() -> bool:
    """Whether a setting that affects results differs from that of a new process. It never imports torch.

    Such a process is replaced, and not put right. A module may have made the change when it was imported, and
    then the next job needs both the change and a fresh import.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    backends = torch.backends
    try:
        are_defaults = [
            torch.get_default_dtype() == torch.float32,
            torch.get_default_device().type == "cpu",
            torch.get_float32_matmul_precision() == "highest",
            torch.get_num_threads() == int(os.environ.get("OMP_NUM_THREADS", torch.get_num_threads())),
            torch.is_grad_enabled(),
            not torch.is_autocast_enabled("cpu"),
            not torch.is_autocast_enabled("cuda"),
            not torch.are_deterministic_algorithms_enabled(),
            backends.cudnn.enabled,
            backends.cudnn.allow_tf32,
            not backends.cudnn.benchmark,
            not backends.cudnn.deterministic,
            backends.mkldnn.enabled,
            backends.cuda.flash_sdp_enabled(),
            backends.cuda.mem_efficient_sdp_enabled(),
            backends.cuda.math_sdp_enabled(),
        ]
    except RuntimeError:  # torch refuses to read a precision that was set through its newer interface
        return True
    return not all(are_defaults)


if __name__ == "__main__":
    main()
