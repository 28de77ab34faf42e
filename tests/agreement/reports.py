"""Reading the reports of `manywheel.api`."""

from manywheel import api


def errors(report):
    return {finding.code for finding in report.findings if finding.severity == "error"}


def repaired_and_checked(wheel, *, plat=None, only_plat=None, **shared):
    """Repair a wheel, assert that check accepts the result with the same options, and return the report."""
    (repaired,) = api.repair(wheel, plat=plat, only_plat=only_plat, **shared)
    assert repaired.ok, repaired.findings
    (checked,) = api.check(repaired.output, **shared)
    assert checked.ok, checked.findings
    return repaired
