"""The report on a study: its verdict, regressions, comparisons, conditions and claims."""

from repdiag.report.study.writer import write_study_report

__all__ = ["write_study_report"]
