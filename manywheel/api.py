"""manywheel from Python. What `__all__` names here is public; every other module may change.

Each function reads the config and the variables as its command does, and a keyword stands for a flag.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from manywheel import limits
from manywheel.errors import FaultError, InputError, ManywheelError
from manywheel.findings import Finding
from manywheel.options import merge
from manywheel.pipeline import steps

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

StrPath = str | os.PathLike[str]
Words = str | Sequence[str]
Paths = StrPath | Sequence[StrPath]
_KINDS: Mapping[str, type | tuple[type, ...]] = {
    "bool": bool,
    "int": int,
    "float": (int, float),
    "StrPath": (str, os.PathLike),
    "Paths": (str, os.PathLike),
    "Mapping[str, int | str]": Mapping,
}


@dataclass(frozen=True)
class Report:
    """What one job found about one wheel."""

    input: Path
    output: Path | None  # the repaired wheel
    exit_code: int
    findings: tuple[Finding, ...]
    _document: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def to_json(self) -> dict[str, Any]:
        """This wheel's object in the command's `--json`."""
        return copy.deepcopy(dict(self._document))


class _Shared(TypedDict, total=False):
    config: StrPath
    limit: Mapping[str, int | str]
    python: StrPath
    sysroot: StrPath


class _Promises(_Shared, total=False):
    cuda_arch: Words
    rocm_arch: Words
    max_size: str
    exclude: Words
    disable_isa_ext_check: bool
    jobs: int


class CheckOptions(_Promises, total=False):
    ignore: Words


class RepairOptions(_Promises, total=False):
    wheel_dir: StrPath
    dry_run: bool
    preflight: bool
    plat: str
    only_plat: bool
    no_update_tags: bool
    allow_pure_python_wheel: bool
    include: Paths
    keep_name: Words
    rename: Words
    keep_copies: bool
    lib_dir: str
    lib_sdir: str
    ldpaths: Paths
    strip: bool
    clear_execstack: bool
    patcher: Literal["auto", "patchelf", "none"]
    provider: Words
    runtime: Literal["auto", "link", "bundle", "bundle-all"]
    ptx: Literal["auto", "keep", "strip"]
    prune_archs: bool
    local_version: str
    build_tag: str
    require: Words
    drop_require: Words
    zip_compression_level: int


class PreflightOptions(_Shared, total=False):
    imports: Words
    skip_import: Words
    timeout: float
    allow: Words
    split_sites: bool
    installed: bool
    from_index: str
    installer: Literal["pip", "uv"]
    index_url: str
    extra_index_url: Words
    find_links: Paths
    no_index: bool
    pre: bool
    smoke: Paths
    smoke_timeout: float
    pass_env: Words
    expect_fail: Words
    require_device: bool


def repair(wheels: StrPath | Iterable[StrPath], **given: Unpack[RepairOptions]) -> list[Report]:
    with _call("repair", RepairOptions, given) as flags:
        config = merge.optional_config(flags.get("config"))
        then = merge.for_preflight_after_repair(config, flags)
        results = steps.repair(_paths(wheels), merge.for_repair(config, flags), preflight=then)
        return [_report(result.to_json()) for result in results]


def check(wheels: StrPath | Iterable[StrPath], **given: Unpack[CheckOptions]) -> list[Report]:
    from manywheel.check.job import check_wheels

    with _call("check", CheckOptions, given) as flags:
        chosen = merge.for_check(merge.optional_config(flags.get("config")), flags)
        return [_report(report.to_json()) for report in check_wheels(_paths(wheels), chosen)]


def preflight(wheels: StrPath | Iterable[StrPath], **given: Unpack[PreflightOptions]) -> list[Report]:
    """With `installed` or `from_index`, a requirement such as "torch" may stand for a wheel."""
    with _call("preflight", PreflightOptions, given) as flags:
        chosen = merge.for_preflight(merge.optional_config(flags.get("config")), flags)
        return [_report(report.to_json()) for report in steps.preflight(_wheels(wheels), chosen)]


def matrix(config: StrPath | None = None) -> dict[str, Any]:
    """The fields of `manywheel matrix --json`: `include` has a row for each wheel."""
    from manywheel.matrix import plan

    return _as_json(plan(merge.required_config(config)).to_json())


@contextmanager
def _call(name: str, known: Any, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the keywords as the command line would have parsed them."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
    flags = {key: _flag(key, value, known) for key, value in given.items() if value is not None}
    raised = [f"{limit.replace('_', '-')}={value}" for limit, value in flags.pop("limit", {}).items()]
    try:
        with limits.changed(limits.parse([os.environ.get(limits.VARIABLE, ""), *raised])):
            yield flags
    except OSError as problem:
        raise FaultError.from_os_error(problem) from problem


def _flag(key: str, value: Any, known: Any) -> Any:
    kind = known.__annotations__[key].__forward_arg__
    accepted = _KINDS.get(kind, str)
    is_several = kind in ("Words", "Paths") and isinstance(value, Iterable) and not isinstance(value, str)
    values = list(value) if is_several else [value]
    if not all(isinstance(each, accepted) for each in values):
        raise TypeError(f"{key} cannot be {value!r}; see its type in {known.__name__}")
    if key == "ldpaths":
        return [folder for path in _texts(values) for folder in merge.folders(path)]
    if kind in ("Words", "Paths"):
        return _texts(values)
    if key == "wheel_dir":
        return Path(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _texts(values: StrPath | Iterable[StrPath]) -> list[str]:
    """One value stands for a list of one."""
    return [os.fspath(value) for value in ([values] if isinstance(values, str | os.PathLike) else values)]


def _wheels(wheels: StrPath | Iterable[StrPath]) -> list[str]:
    # A glob that matched nothing would otherwise pass every `all(report.ok ...)`.
    if not (given := _texts(wheels)):
        raise InputError.of("usage", "no wheel was given")
    return given


def _paths(wheels: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(wheel) for wheel in _wheels(wheels)]


def _report(fields: Mapping[str, Any]) -> Report:
    document = _as_json(fields)
    findings = [*document["findings"], *(document.get("preflight") or {}).get("findings", ())]
    output = Path(document["output"]) if document.get("output") else None
    found = tuple(Finding(**finding) for finding in findings)
    return Report(Path(document["input"]), output, document["exit_code"], found, document)


def _as_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(fields)))
