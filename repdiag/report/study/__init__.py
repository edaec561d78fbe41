"""The report on a study: its verdict, regressions, comparisons, conditions and claims."""
