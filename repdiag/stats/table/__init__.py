"""Tables of runs: files in, columns out."""
