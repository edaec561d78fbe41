"""`adapt`: read a model's codes afresh, and learn from unlabelled rows where the new combinations lie.

`adapt.py` is the public function, and the place to start reading. The method's three steps are
`classifier.py`, `mixture.py` and `answers.py`. `spies.py` and `warnings.py` check a fit without labels,
and `spot_check.py` with a few.
"""
