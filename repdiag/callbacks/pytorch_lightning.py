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
        >>> trainer = Trainer(callbacks=[TrackerCallback(tracker, every=100)])  # doctest: +SKIP
    """
