"""What a model does when a site's activation is replaced."""
