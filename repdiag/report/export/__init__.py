"""A report's figures and tables as files for a paper: vector PDF, CSV and LaTeX."""

from repdiag.report.export.folder import export_document

__all__ = ["export_document"]
