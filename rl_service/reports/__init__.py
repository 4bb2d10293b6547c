"""Statistics, figures and tables from run directories. Nothing here needs Ray or torch."""

from rl_service.reports.report import write_report
from rl_service.reports.summary import write_summary

__all__ = ["write_report", "write_summary"]
