"""A Tracker's callback for the Trainer of `pytorch_lightning`."""

from pytorch_lightning import Callback

from repdiag.callbacks._hooks import LightningHooks

__all__ = ["TrackerCallback"]


class TrackerCallback(LightningHooks, Callback):
    """Records with `tracker`, and logs its figures to the trainer's loggers. Finish it after `fit`.

    every: how many optimizer steps lie between records. By default there is one after each epoch.
    """
