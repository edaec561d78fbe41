"""Probes and description length: what can be read from a code."""
