"""`repdiag adapt`: `table.py` and `codes.py` read the user's files, and `command.py` does the rest."""
