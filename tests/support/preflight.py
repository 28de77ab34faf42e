"""Running `manywheel preflight` and reading its report."""

from tests.support.tools import manywheel_json


def preflight(wheel, *flags, **options):
    (report,) = manywheel_json("preflight", wheel, "--installer", "uv", *flags, **options)["wheels"]
    report["origins"] = {library["name"]: library["origin"] for library in report["libraries"]}
    report["codes"] = [finding["code"] for finding in report["findings"]]
    report["causes"] = {finding["code"]: finding["cause"] for finding in report["findings"]}
    report["checks"] = {check["name"]: check["status"] for check in report["smoke"]}
    return report
