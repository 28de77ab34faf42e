"""The health of the nightlies: failing jobs, and variants that have stopped publishing."""

from manywheel.release.status.job import StatusOptions, status
from manywheel.release.status.report import StatusReport

__all__ = ["StatusOptions", "StatusReport", "status"]
