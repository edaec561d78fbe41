"""The factor grid: name every factor of an image, in combinations that training never showed."""
