"""`Tracker`: a run folder from a user's own training loop. Its rules for time are in `timeline`."""
