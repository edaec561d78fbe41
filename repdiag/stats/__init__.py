"""Regressions and comparisons over tables of runs."""
