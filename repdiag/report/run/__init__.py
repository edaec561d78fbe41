"""The report of one run.

`results.py` reads the run once. `verdict.py` says what was found, from `accuracy.py`, `layers.py` and the
words in `findings/`, and `next_step.py` what to do about it. `page.py` puts that before the sections.
"""
