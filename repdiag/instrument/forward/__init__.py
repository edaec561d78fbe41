"""From a user's inputs to a model's forward pass, and from a site's tensor to one code for each row."""
