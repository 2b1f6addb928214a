"""A self-contained HTML report, with no external resources and no JavaScript."""

from yolojax.report.page import render_report

__all__ = ["render_report"]
