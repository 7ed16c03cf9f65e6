"""Audit: verifies, searches, backtests and reports on an archive."""

from normstream.audit.archive_search import Hit, search
from normstream.audit.backtesting.parallel import backtest
from normstream.audit.backtesting.result import Backtest
from normstream.audit.reporting.builder import Report
from normstream.audit.reporting.writer import report
from normstream.audit.verification import Verification, verify

__all__ = ["Backtest", "Hit", "Report", "Verification", "backtest", "report", "search", "verify"]
