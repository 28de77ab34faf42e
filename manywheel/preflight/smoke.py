"""Run smoke scripts against the installed wheel, and turn the results that they report into findings."""

from __future__ import annotations

import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from manywheel import process
from manywheel.catalog import lanes, variants
from manywheel.deps.torch import variant_label
from manywheel.environments.pythons import Interpreter
from manywheel.findings import Finding, error, note, warning
from manywheel.options.preflight import BUILT_IN_SMOKE, Expectation, PreflightOptions
from manywheel.preflight.child import ChildResult, read_if_written, run_probe
from manywheel.preflight.contents import Contents
from manywheel.preflight.devices import DEVICE_FIX
from manywheel.preflight.trace import Trace, TraceLog, logging_to
from manywheel.text import decode

PASSED, FAILED, NOT_RUN, EXPECTED = "passed", "failed", "not run", "expected failure"
_STARTED = "started"
_CPU = "cpu"
# The variables that select a device, which scripts get without --pass-env.
_DEVICE_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MPS_*", "NVIDIA_VISIBLE_DEVICES"),
    *("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "HSA_OVERRIDE_GFX_VERSION"),
    *("ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_ALT_DRIVERS", "ONEAPI_DEVICE_SELECTOR"),
    *("OCL_ICD_VENDORS", "TPU_*"),
)


@dataclass(frozen=True)
class SmokeCheck:
    """The result of one check in a smoke script. A script that reports no checks is itself one check."""

    script: str
    name: str  # such as cuda/matmul: the part before the slash is the device
    status: str
    detail: str = ""
    seconds: float = 0
    can_be_expected: bool = True  # False if the script itself is broken, which --expect-fail must not hide


def smoke_variables(
    interpreter: Interpreter, label: str, library_path: Sequence[Path], options: PreflightOptions
) -> dict[str, str]:
    """Return the environment variables for a smoke script or the project's tests.

    These are PATH, the path to the driver, the variables that select a device, those of `--pass-env` and of
    the test caches, and MANYWHEEL_* variables that describe the wheel's label and variant.
    """
    variant = variant_label(label, options.variant)
    docker_options = (
        option for entry in lanes.load().accelerators.values() for option in entry.docker_options
    )
    for_containers = [option.split("=")[1] for option in docker_options if option.startswith("--env=")]
    patterns = (*_DEVICE_VARIABLES, *for_containers)
    return {
        "PATH": os.pathsep.join([os.path.dirname(interpreter.executable), *os.get_exec_path()]),
        **({"LD_LIBRARY_PATH": os.pathsep.join(map(str, library_path))} if library_path else {}),
        **{
            name: value
            for name, value in os.environ.items()
            if name in options.pass_env or any(fnmatchcase(name, pattern) for pattern in patterns)
        },
        **options.cache_variables,
        "MANYWHEEL_LABEL": label,
        "MANYWHEEL_VARIANT": variant,
        "MANYWHEEL_ACCELERATOR": variants.accelerator_name(variant),
        "MANYWHEEL_ACCELERATOR_VERSION": variants.accelerator_version(variant),
    }


def private_folders(scratch: Path) -> dict[str, str]:
    """Create an empty HOME and TMPDIR, since a cache from an earlier run could hide a broken compiler."""
    folders = {"HOME": scratch / "home", "TMPDIR": scratch / "tmp"}
    for folder in folders.values():
        folder.mkdir()
    return {name: str(folder) for name, folder in folders.items()}


def unset_variables(options: PreflightOptions) -> Iterator[Finding]:
    """Warn about each `--pass-env` variable that has no value to pass on."""
    for name in options.pass_env:
        if name not in os.environ:
            yield warning("pass-env-unset", f"--pass-env {name} names a variable that is not set")


def script_name(script: str) -> str:
    """Return the name under which a `--smoke` value appears in the report."""
    return os.path.basename(script)


def run_script(
    script: str, interpreter: Interpreter, variables: Mapping[str, str], options: PreflightOptions
) -> tuple[list[SmokeCheck], Trace]:
    """Run one `--smoke` script, given by its path or by a built-in name. Return its checks and trace."""
    path = BUILT_IN_SMOKE.get(script) or os.path.abspath(script)
    with tempfile.TemporaryDirectory(prefix="manywheel-", ignore_cleanup_errors=True) as scratch:
        results, end = Path(scratch, "results"), Path(scratch, "end")
        results.touch()
        variables = {**private_folders(Path(scratch)), **variables, "MANYWHEEL_SMOKE_RESULTS": str(results)}
        variables |= logging_to(scratch)
        child = run_probe(interpreter, ["script", end, path], variables, options.smoke_timeout)
        log = TraceLog(interpreter.on_host)
        log.feed(read_if_written(Path(scratch, f"loader.{child.pid}")))
        lines = [line for line in decode(read_if_written(results)).split("\n") if line.strip()]
        ended_by = decode(read_if_written(end))
    return list(_checks(script_name(script), lines, child, ended_by, options)), log.as_one_trace()


def judge_checks(
    checks: Sequence[SmokeCheck], contents: Contents, options: PreflightOptions
) -> tuple[list[SmokeCheck], list[Finding]]:
    """Apply `--expect-fail` and `--require-device`. Return the updated checks, and the findings."""
    installed = {name: distribution.version_text for name, distribution in contents.distributions.items()}
    expectations = [
        expectation
        for expectation in map(Expectation.parse, options.expect_fail)
        if expectation.applies(contents.project, installed)
    ]
    judged, findings = [], []
    for check in checks:
        entry = next((expectation.text for expectation in expectations if expectation.covers(check.name)), "")
        is_expected = entry and check.status == FAILED and check.can_be_expected
        judged.append(replace(check, status=EXPECTED) if is_expected else check)
        if is_expected:
            cause = f"{check.name} failed, as --expect-fail '{entry}' expects"
            findings.append(note("smoke-expected-failure", cause))
        elif check.status == FAILED:
            cause = ": ".join(filter(None, (f"{check.name} failed", check.detail)))
            findings.append(error("smoke-failed", cause))
        elif entry and check.status == PASSED:
            cause = f"{check.name} passed, although --expect-fail '{entry}' expects it to fail"
            findings.append(
                warning(
                    "smoke-unexpected-pass",
                    cause,
                    fix="remove that --expect-fail pattern, or make it more specific",
                )
            )
    for expectation in expectations:
        if not any(expectation.covers(check.name) for check in checks):
            cause = f"--expect-fail '{expectation.text}' matches no smoke check"
            findings.append(warning("expect-fail-unmatched", cause, fix="correct the pattern, or remove it"))
    is_cpu_only = all(_device(check.name) == _CPU for check in checks) and not options.test_device_command
    if options.require_device and is_cpu_only:
        findings.append(
            error("device-required", "no smoke check used a device; all were for the CPU", fix=DEVICE_FIX)
        )
    return judged, [*findings, *_not_run(checks, options.require_device)]


def _checks(
    script: str, lines: Sequence[str], child: ChildResult, ended_by: str, options: PreflightOptions
) -> Iterator[SmokeCheck]:
    """Yield a script's checks, from the lines that it reported and from how its process ended.

    `ended_by` is "exited" after sys.exit(STATUS), "raised" after any other exception, and otherwise empty.
    """
    unfinished: dict[str, None] = {}
    has_failed = False
    for check in (_parse(script, line) for line in lines):
        if check.status == _STARTED:
            unfinished[check.name] = None
        else:
            unfinished.pop(check.name, None)
            has_failed |= check.status == FAILED
            yield check

    if child.status is None:
        ending = f"the script was still running after {options.smoke_timeout:g} s"
    else:
        ending = f"the script {process.describe_exit(child.status)}"
    status, detail = FAILED, child.with_output(ending)
    if driver := child.ended_by_missing(options.catalog.is_driver):
        status, detail = NOT_RUN, f"it needs {driver}, and this machine has no such driver"
    # A script that reports a failure and then exits with 1 has not failed a second time.
    repeats_a_failure = has_failed and child.status == 1 and ended_by == "exited"
    if unfinished:
        prefix = "it gave no result; " if status == FAILED else ""
        for name in unfinished:  # a script should report an exception itself, but cannot report a crash
            yield SmokeCheck(script, name, status, prefix + detail, can_be_expected=ended_by != "raised")
        if _parse(script, lines[-1]).status == _STARTED:
            yield SmokeCheck(script, f"{script} (the rest)", NOT_RUN, "the script ended early")
    elif child.status == 0:
        if not lines:
            yield SmokeCheck(script, script, PASSED, seconds=child.seconds)
    elif not repeats_a_failure:
        yield SmokeCheck(script, script, status, detail, child.seconds, can_be_expected=not lines)


def _parse(script: str, line: str) -> SmokeCheck:
    try:
        entry = json.loads(line)
        name, status, seconds = entry["name"], entry["status"], float(entry.get("seconds") or 0)
        is_valid = name and isinstance(name, str) and math.isfinite(seconds)
        if is_valid and status in (PASSED, FAILED, NOT_RUN, _STARTED):
            return SmokeCheck(script, name, status, str(entry.get("detail") or ""), seconds)
    except (ValueError, KeyError, TypeError):
        pass
    detail = f"it reported a line that cannot be understood: {line[:200]}"
    return SmokeCheck(script, script, FAILED, detail, can_be_expected=False)


def _not_run(checks: Sequence[SmokeCheck], require_device: bool) -> Iterator[Finding]:
    by_reason: dict[str, list[str]] = {}
    for check in checks:
        if check.status == NOT_RUN:
            by_reason.setdefault(check.detail or "no reason was given", []).append(check.name)
    # A device that ran some checks is present, even if it lacks the kernel for another.
    present = {_CPU, *(_device(check.name) for check in checks if check.status != NOT_RUN)}
    for reason, names in by_reason.items():
        cause = f"not run: {', '.join(names)}: {reason}"
        if require_device and not present.issuperset(map(_device, names)):
            yield error("device-required", cause, fix=DEVICE_FIX)
        else:
            yield note("smoke-not-run", cause)


def _device(check_name: str) -> str:
    return check_name.partition("/")[0]
