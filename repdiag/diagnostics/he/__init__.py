"""Homomorphism Error (HE), from the bottom up.

cross_validation    which groups each fit learns from, is tuned on and is scored on
learner             tuning and fitting an operator by such a plan
ridge               the arithmetic of ridge regression
solvers/            the linear operator's learners, one for each size of problem
operators/          the four operators: how each is learned, and how it predicts once saved
reach               what the fitting rows can determine
problem             a user's arguments, checked and planned
errors, jackknife   HE from the predictions, with its floor and its interval
measure, fit_operator    the public functions
"""
