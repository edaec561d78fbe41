"""Relational MNIST: a splitter steers a frozen weaver to draw displays such as 7 > 3."""
