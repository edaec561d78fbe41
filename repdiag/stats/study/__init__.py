"""A study's declared tests, and what they find."""
