"""Which axis of a tensor is which, and the self-check that tests the answer."""
