"""Call manywheel from Python. The names in `__all__` are public; every other module may change.

Each function reads the config and the environment as its command does, and each keyword stands for a flag.
"""

from __future__ import annotations

import copy
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel import limits
from manywheel.errors import FaultError, InputError, ManywheelError
from manywheel.findings import Finding
from manywheel.options import check as check_table
from manywheel.options import preflight as preflight_table
from manywheel.options import repair as repair_table
from manywheel.options.common import ConfigChoice
from manywheel.options.keywords import CheckOptions, PreflightOptions, RepairOptions, StrPath
from manywheel.options.table import OptionTable
from manywheel.pipeline import steps
from manywheel.pipeline.option_reader import OptionReader

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "CheckOptions",
    "Finding",
    "ManywheelError",
    "PreflightOptions",
    "RepairOptions",
    "Report",
    "check",
    "matrix",
    "preflight",
    "repair",
]


@dataclass(frozen=True)
class Report:
    """The result of one command for one wheel."""

    input: Path
    output: Path | None  # the repaired wheel
    exit_code: int
    findings: tuple[Finding, ...]
    _document: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the exit code is 0. There may still be warnings."""
        return self.exit_code == 0

    def to_json(self) -> dict[str, Any]:
        """Return this wheel's object in the command's `--json`."""
        return copy.deepcopy(dict(self._document))


def repair(wheels: StrPath | Iterable[StrPath], **given: Unpack[RepairOptions]) -> list[Report]:
    """Bundle each wheel's libraries and give it its platform tag, as `manywheel repair` does."""
    with _call("repair", repair_table.RepairOptions, given) as reader:
        options = reader.repair()
        results = steps.repair(_paths(wheels), options, preflight=reader.preflight_after(options))
        return [_report(result.to_json()) for result in results]


def check(wheels: StrPath | Iterable[StrPath], **given: Unpack[CheckOptions]) -> list[Report]:
    """Report what would break for each wheel's users, as `manywheel check` does.

    An sdist, or a folder, may stand for a wheel. There is one report for each file.
    Warnings about the call as a whole, such as an `ignore` that matches nothing, are in the last report.
    """
    from manywheel.check.job import check_wheels, exit_code_for, expand_folders, unmatched_patterns

    with _call("check", check_table.CheckOptions, given) as reader:
        options = reader.check()
        files, skipped = expand_folders(_paths(wheels))
        checked = list(check_wheels(files, options))
        *reports, last = (_report(report.to_json()) for report in checked)
        about_the_call = (*skipped, *unmatched_patterns(checked, options))
        exit_code = last.exit_code or exit_code_for(about_the_call, options)
        return [*reports, replace(last, exit_code=exit_code, findings=(*last.findings, *about_the_call))]


def preflight(wheels: StrPath | Iterable[StrPath], **given: Unpack[PreflightOptions]) -> list[Report]:
    """Install and import each wheel in a clean environment, as `manywheel preflight` does.

    With `installed` or `from_index`, a requirement such as "torch" may stand for a wheel.
    """
    with _call("preflight", preflight_table.PreflightOptions, given) as reader:
        options = reader.preflight()
        if not options.image:
            return [_report(report.to_json()) for report in steps.preflight(_wheels(wheels), options)]
        from manywheel.pipeline.in_image import preflight_in_image

        with tempfile.TemporaryFile() as printed:
            preflight_in_image(_wheels(wheels), options, reader, ["--json", "--quiet"], printed)
            printed.seek(0)
            document = json.load(printed)
        if "wheels" not in document:
            raise InputError(*map(Finding.from_json, document["findings"]))
        return list(map(_report, document["wheels"]))


def matrix(config: StrPath | None = None) -> dict[str, Any]:
    """Return the fields of `manywheel matrix --json`. `include` has a row for each wheel."""
    from manywheel.matrix import jobs, plan

    planned = plan(loaded := OptionReader({"config": config or None}, os.environ).required_config)
    return _as_json({**planned.to_json(), "compilations": jobs.compilations(loaded, planned)})


@contextmanager
def _call(function: str, table: type[OptionTable], given: Mapping[str, Any]) -> Iterator[OptionReader]:
    """Check the keywords' names and types, apply the limits, and yield the reader of the call's options."""
    options = {name: option for name, option in table.declared().items() if option.flag}
    options["config"] = ConfigChoice.declared()["config"]
    if unknown := given.keys() - options.keys() - {"limit"}:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    flags = {}
    for name, value in given.items():
        if value is None or (name, value) == ("config", ""):
            continue
        try:
            flags[name] = (
                _limit_flags(value) if name == "limit" else options[name].kind.keyword_as_flag(value)
            )
        except TypeError:
            raise TypeError(f"{name} cannot be {value!r}; see its type in {table.__name__}") from None
    try:
        with limits.changed(limits.parse([os.environ.get(limits.VARIABLE, ""), *flags.get("limit", ())])):
            yield OptionReader(flags, os.environ)
    except OSError as problem:
        raise FaultError.from_os_error(problem) from problem


def _limit_flags(limit: object) -> list[str]:
    if not isinstance(limit, Mapping):
        raise TypeError(limit)
    return [f"{name.replace('_', '-')}={value}" for name, value in limit.items()]


def _wheels(wheels: StrPath | Iterable[StrPath]) -> list[str]:
    given = [os.fspath(wheel) for wheel in ([wheels] if isinstance(wheels, str | os.PathLike) else wheels)]
    if not given:  # otherwise a glob that matched nothing would pass `all(report.ok for ...)`
        raise InputError.of("usage", "no wheel was given")
    return given


def _paths(wheels: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(wheel) for wheel in _wheels(wheels)]


def _report(fields: Mapping[str, Any]) -> Report:
    document = _as_json(fields)
    findings = [*document["findings"], *(document.get("preflight") or {}).get("findings", ())]
    output = Path(document["output"]) if document.get("output") else None
    found = tuple(map(Finding.from_json, findings))
    return Report(Path(document["input"]), output, document["exit_code"], found, document)


def _as_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(fields)))
