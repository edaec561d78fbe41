"""Composed inputs, and their codes in a model."""

from repdiag.instrument.compositions.combine import combine
from repdiag.instrument.compositions.data import Compositions
from repdiag.instrument.compositions.encode import encode_compositions, one_hot_parts
from repdiag.instrument.compositions.part_sites import PartSites

__all__ = ["Compositions", "PartSites", "combine", "encode_compositions", "one_hot_parts"]
