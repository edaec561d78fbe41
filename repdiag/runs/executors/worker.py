"""The program that a local worker runs: a job on each line of its input, a reply on each of its output."""

import gc
import json
import os
import queue
import signal
import threading

from repdiag.runs.executors.jobs import Job, attempt
from repdiag.runs.executors.torch_settings import changed_torch_settings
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
            is_reusable = error is None and not changed_torch_settings()
            print(json.dumps([error, is_reusable]), file=replies, flush=True)
    except Interrupted as stop:
        os._exit(128 + stop.number)


if __name__ == "__main__":
    main()
