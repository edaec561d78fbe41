"""From whatever a user passes as inputs to batches of rows, each with its padding."""
