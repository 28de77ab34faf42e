"""Reading the reports of `manywheel.api`."""

from manywheel import api


def errors(report):
    return {finding.code for finding in report.findings if finding.severity == "error"}


def repaired_and_checked(wheel, *, plat=None, only_plat=None, **shared):
    """Repair's report, once check has accepted its result with the options that both take."""
    (repaired,) = api.repair(wheel, plat=plat, only_plat=only_plat, **shared)
    assert repaired.ok, repaired.findings
    (checked,) = api.check(repaired.output, **shared)
    assert checked.ok, checked.findings
    return repaired
