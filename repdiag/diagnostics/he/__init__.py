"""Homomorphism Error: operators, their cross-validation, the interval and the warnings."""
