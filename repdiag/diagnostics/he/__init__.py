"""Homomorphism Error (HE), from the bottom up.

moments, ridge      the arithmetic of ridge regression
operators/          the four operators: each fits, predicts and gives its arrays
cross_validation    which groups each fit learns from, is tuned on and is scored on
learner             tuning and scoring an operator by such a plan
solvers/            the linear operator's learners, one for each size of problem
learners            the other operators' learners
reach               what the fitting rows can determine
floor               the part of HE that is noise
problem             a user's arguments, checked and planned
measure, fit_operator    the public functions
"""
