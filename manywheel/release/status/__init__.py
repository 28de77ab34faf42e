"""`manywheel status`: report failing nightly jobs, and variants whose nightlies have gone stale."""

from manywheel.release.status.job import StatusOptions, status
from manywheel.release.status.report import StatusReport

__all__ = ["StatusOptions", "StatusReport", "status"]
