"""Measures that take arrays and return results. Nothing here touches a model or a file."""
