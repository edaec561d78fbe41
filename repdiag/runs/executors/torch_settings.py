"""Whether a job has changed a setting of torch that holds for its whole process.

Such a process is replaced, and not put right. A module may have made the change when it was imported, and
then the next job needs both the change and a fresh import.
"""

import os
import sys


def changed_torch_settings() -> bool:
    """Whether a setting that affects results differs from that of a new process. It never imports torch."""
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
