"""The report on a study: its regression, conditions, comparisons and claims."""

from repdiag.report.study.writer import FIGURE_FILE, write_study_report
from repdiag.stats.study.defaults import default_design
from repdiag.stats.study.findings import Findings

__all__ = ["FIGURE_FILE", "Findings", "default_design", "write_study_report"]
