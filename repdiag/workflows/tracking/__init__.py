"""Tracking a user's own training.

`tracker` is the public class. It takes each step's codes with `measuring`, apart from the training
(`isolation`), and `timeline` decides which steps the folder keeps. `answers` reads the final model's answers.
`schedule` drives a Tracker from a trainer's events.
"""
