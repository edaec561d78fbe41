"""A Tracker's callback for the Trainer of `pytorch_lightning`."""

from pytorch_lightning import Callback

from repdiag.callbacks._lightning_hooks import LightningHooks

__all__ = ["TrackerCallback"]


class TrackerCallback(LightningHooks, Callback):
    """Records with a Tracker during `fit`, and logs its figures to the trainer's loggers.

    Call `tracker.finish` afterwards. Once training has begun, a record that fails only gives a warning.

    Args:
        tracker: a Tracker of the LightningModule, or of a part of it.
        every: how many optimizer steps lie between records. By default there is one after each epoch.

    Example:
        >>> import torch, repdiag
        >>> ids = torch.cartesian_prod(torch.arange(4), torch.arange(4))
        >>> model = torch.nn.Sequential(torch.nn.Embedding(4, 8), torch.nn.Flatten())
        >>> tracker = repdiag.Tracker(model, repdiag.Compositions(None, ids, ids), "1", out="runs/example")
        >>> from repdiag.callbacks.pytorch_lightning import TrackerCallback
        >>> callbacks = [TrackerCallback(tracker, every=100)]  # for Trainer(callbacks=callbacks)
    """
