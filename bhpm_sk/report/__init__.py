"""Results to read and to take out of a safe haven: an export, its report, and its files."""

from bhpm_sk.report.disclosure import Export, export
from bhpm_sk.report.files import write_results
from bhpm_sk.report.findings import findings
from bhpm_sk.report.page import html_report

__all__ = ["Export", "export", "findings", "html_report", "write_results"]
