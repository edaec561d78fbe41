"""A report's figures and tables as files for a paper: vector PDF, CSV and LaTeX."""
