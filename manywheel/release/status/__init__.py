"""The health of the nightlies: failing jobs, and variants that have stopped publishing."""

from manywheel.release.status.job import Options, status
from manywheel.release.status.report import Report

__all__ = ["Options", "Report", "status"]
