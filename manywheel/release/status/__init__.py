"""`manywheel status`: report failing nightly jobs, and variants whose nightlies have gone stale."""

from manywheel.release.status.job import StatusOptions, StatusReport, status

__all__ = ["StatusOptions", "StatusReport", "status"]
