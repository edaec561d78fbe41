"""`repdiag adapt`: `reader.py` reads the user's files, and `command.py` does the rest."""
