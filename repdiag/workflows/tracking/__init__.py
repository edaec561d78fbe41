"""`Tracker`: a run folder from a user's own training loop."""
