"""Grids of factors: splits, and accuracy by cell."""
