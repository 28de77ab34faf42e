"""From the results of smoke checks to findings, given what was expected of them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from manywheel.findings import Finding, error, note, warning
from manywheel.preflight.contents import Contents
from manywheel.preflight.devices import DEVICE_FIX
from manywheel.preflight.expectations import Expectation
from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.smoke import EXPECTED, FAILED, NOT_RUN, PASSED, Check

_NO_DEVICE = "cpu"


def judge_checks(
    checks: Sequence[Check], contents: Contents, options: PreflightOptions
) -> tuple[list[Check], list[Finding]]:
    installed = {name: distribution.version for name, distribution in contents.distributions.items()}
    expectations = [
        expectation
        for expectation in map(Expectation.parse, options.expect_fail)
        if expectation.applies(contents.project, installed)
    ]
    judged, findings = [], []
    for check in checks:
        known = next((expectation.text for expectation in expectations if expectation.covers(check.name)), "")
        is_expected = known and check.status == FAILED and check.can_be_expected
        judged.append(replace(check, status=EXPECTED) if is_expected else check)
        if is_expected:
            findings.append(note("smoke-expected-failure", f"{check.name} failed, as expected by '{known}'"))
        elif check.status == FAILED:
            findings.append(
                error("smoke-failed", ": ".join(filter(None, (f"{check.name} failed", check.detail))))
            )
        elif known and check.status == PASSED:
            cause = f"{check.name} passes, although '{known}' expects it to fail"
            findings.append(warning("smoke-unexpected-pass", cause, fix="remove that entry, or narrow it"))
    for expectation in expectations:
        if not any(expectation.covers(check.name) for check in checks):
            findings.append(warning("expect-fail-unmatched", f"'{expectation.text}' matches no smoke check"))
    for name in options.pass_env:
        if name not in os.environ:
            findings.append(warning("pass-env-unset", f"--pass-env {name} names a variable that is not set"))
    if options.require_device and all(_device(check.name) == _NO_DEVICE for check in checks):
        findings.append(error("device-required", "every smoke check was for the CPU", fix=DEVICE_FIX))
    return judged, [*findings, *_not_run(checks, options.require_device)]


def _not_run(checks: Sequence[Check], require_device: bool) -> Iterator[Finding]:
    by_reason: dict[str, list[str]] = {}
    for check in checks:
        if check.status == NOT_RUN:
            by_reason.setdefault(check.detail or "no reason was given", []).append(check.name)
    # A device that ran some checks is there, even if it lacks the kernel for another.
    present = {_NO_DEVICE, *(_device(check.name) for check in checks if check.status != NOT_RUN)}
    for reason, names in by_reason.items():
        cause = f"not run: {', '.join(names)}: {reason}"
        if require_device and not present.issuperset(map(_device, names)):
            yield error("device-required", cause, fix=DEVICE_FIX)
        else:
            yield note("smoke-not-run", cause)


def _device(check_name: str) -> str:
    return check_name.partition("/")[0]
