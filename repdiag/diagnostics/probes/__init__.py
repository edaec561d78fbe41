"""Probes and description length: what can be read from a code.

probe, description_length    the public functions
inputs                       their arguments, and reasons to refuse or doubt them
folds, intervals             cross-validation by groups, and the score's interval
scaling                      how the columns are standardised
models                       ridge regression, the MLP, and a classifier's probabilities
classifier                   the linear classifier: `softmax`, along `principal_axes` or on a `kernel`
"""
