"""Errors, array conversion, the Codes record and small plots, shared by every other layer."""
