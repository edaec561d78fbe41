"""`adapt`: read a model's codes afresh, and learn from unlabelled rows where the new combinations lie.

`adapt.py` is the public function, and `learning.py` has its steps in order: start there. The method is
`drift.py`, `classifier.py`, `mixture.py` and `answers.py`. `spies.py` tests a fit without labels, and on that
evidence `judging.py` decides what may be given, and warns. `spot_check.py` tests it with a few labels.
"""
