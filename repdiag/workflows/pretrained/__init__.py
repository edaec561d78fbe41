"""`repdiag diagnose`: from a pretrained model and a table to a run and its report.

`command.py` has the steps in order. `table.py` reads the rows, `choices.py` decides how the model is read,
and `measuring.py` runs it. `answers.py` generates and scores answers.
"""
