"""Running smoke scripts in the environment under test, and reading what they report."""

from __future__ import annotations

import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from threading import Event

from manywheel import process
from manywheel.catalog import lanes
from manywheel.findings import Finding, error, note, warning
from manywheel.options.preflight import BUILT_IN_SMOKE, Expectation, PreflightOptions
from manywheel.preflight.child import Outcome, read_text, run_child
from manywheel.preflight.contents import Contents
from manywheel.preflight.devices import DEVICE_FIX
from manywheel.preflight.interpreter import PROBE, Interpreter
from manywheel.preflight.observation import stopped_for_lack_of, with_child_output

PASSED, FAILED, NOT_RUN, EXPECTED = "passed", "failed", "not run", "expected failure"
_STARTED = "started"
_DEVICE_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_*", "NVIDIA_VISIBLE_DEVICES"),
    *("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "HSA_OVERRIDE_GFX_VERSION"),
    *("ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_ALT_DRIVERS", "ONEAPI_DEVICE_SELECTOR"),
    *("OCL_ICD_VENDORS", "TPU_*"),
)


@dataclass(frozen=True)
class Check:
    script: str
    name: str
    status: str
    detail: str = ""
    seconds: float = 0
    can_be_expected: bool = True  # not if it is the script that is broken, and not what it checks


def smoke_variables(
    interpreter: Interpreter, label: str, real_drivers: Sequence[Path], pass_env: Sequence[str]
) -> dict[str, str]:
    docker_options = (
        option for entry in lanes.load().accelerators.values() for option in entry.docker_options
    )
    for_containers = [option.split("=")[1] for option in docker_options if option.startswith("--env=")]
    patterns = (*_DEVICE_VARIABLES, *for_containers)
    return {
        "PATH": os.pathsep.join([os.path.dirname(interpreter.executable), *os.get_exec_path()]),
        **({"LD_LIBRARY_PATH": os.pathsep.join(map(str, real_drivers))} if real_drivers else {}),
        **{
            name: value
            for name, value in os.environ.items()
            if name in pass_env or any(fnmatchcase(name, pattern) for pattern in patterns)
        },
        "MANYWHEEL_LABEL": label,
    }


def script_name(script: str) -> str:
    return os.path.basename(script)


def run_script(
    script: str, interpreter: Interpreter, variables: Mapping[str, str], options: PreflightOptions
) -> list[Check]:
    path = BUILT_IN_SMOKE.get(script) or os.path.abspath(script)
    with tempfile.TemporaryDirectory(prefix="manywheel-", ignore_cleanup_errors=True) as scratch:
        home, temporary, results, end = (Path(scratch, name) for name in ("home", "tmp", "results", "end"))
        home.mkdir()
        temporary.mkdir()  # a compiler's cache from an earlier run would hide a broken compiler
        results.touch()
        own = {"HOME": str(home), "TMPDIR": str(temporary)}
        variables = {**own, **variables, "MANYWHEEL_SMOKE_RESULTS": str(results)}
        outcome = run_child(
            interpreter, [PROBE, "script", end, path], variables, options.smoke_timeout, Event()
        )
        lines = [line for line in read_text(results).split("\n") if line.strip()]
        how = read_text(end)
    return list(_checks(script_name(script), lines, outcome, how, options))


def _checks(
    script: str, lines: Sequence[str], outcome: Outcome, how: str, options: PreflightOptions
) -> Iterator[Check]:
    """`how` is "exited" or "raised", if the script ended by sys.exit(STATUS) or by another exception."""
    unfinished: dict[str, None] = {}
    has_failed = False
    for check in (_parse(script, line) for line in lines):
        if check.status == _STARTED:
            unfinished[check.name] = None
        else:
            unfinished.pop(check.name, None)
            has_failed |= check.status == FAILED
            yield check

    if outcome.status is None:
        ending = f"the script was still running after {options.smoke_timeout:g} s"
    else:
        ending = f"the script {process.describe_exit(outcome.status)}"
    status, detail = FAILED, with_child_output(ending, outcome)
    if lacking := stopped_for_lack_of(outcome, options.catalog.is_driver):
        status, detail = NOT_RUN, f"it needs {lacking}, and this machine has no such driver"
    if unfinished:
        prefix = "it gave no result; " if status == FAILED else ""
        for name in unfinished:  # a script can report an exception, but not a crash or a hang
            yield Check(script, name, status, prefix + detail, can_be_expected=how != "raised")
        if _parse(script, lines[-1]).status == _STARTED:
            yield Check(script, f"{script} (the rest)", NOT_RUN, "the script ended early")
    elif outcome.status == 0:
        if not lines:
            yield Check(script, script, PASSED, seconds=outcome.seconds)
    elif not (has_failed and outcome.status == 1 and how == "exited"):  # else it only repeats a report
        yield Check(script, script, status, detail, outcome.seconds, can_be_expected=not lines)


def _parse(script: str, line: str) -> Check:
    try:
        entry = json.loads(line)
        name, status, seconds = entry["name"], entry["status"], float(entry.get("seconds") or 0)
        is_sound = name and isinstance(name, str) and math.isfinite(seconds)
        if is_sound and status in (PASSED, FAILED, NOT_RUN, _STARTED):
            return Check(script, name, status, str(entry.get("detail") or ""), seconds)
    except (ValueError, KeyError, TypeError):
        pass
    detail = f"it reported a line that cannot be understood: {line[:200]}"
    return Check(script, script, FAILED, detail, can_be_expected=False)


# From the results of smoke checks to findings, given what was expected of them.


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
