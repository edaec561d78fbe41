"""Callbacks that drive a Tracker from a trainer. Each module needs its own extra."""
