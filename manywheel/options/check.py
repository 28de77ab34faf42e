"""The options of `manywheel check`, including those that it shares with `manywheel repair`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from manywheel.findings import Finding
from manywheel.options import kinds
from manywheel.options.kinds import (
    GLOBS,
    SWITCH,
    BadValue,
    FindingPatterns,
    Integer,
    PathText,
    did_you_mean,
    positive,
)
from manywheel.options.table import OptionTable, default_catalog, option

if TYPE_CHECKING:
    from manywheel.catalog.runtimes import Catalog
    from manywheel.catalog.variants import Variant

# The headings in --help.
PLATFORM_TAG, LIBRARIES, GPUS, ARCHIVE = "platform tag", "libraries", "GPUs", "metadata and archive"


def _finding_pattern(text: str) -> str:
    from manywheel.codes import CODES

    if (code := text.partition(":")[0].strip()) not in CODES:
        fix = did_you_mean(code, CODES) or "use the code that check prints in brackets, such as build-path"
        raise BadValue(f"check has no finding with the code `{code}`", fix)
    return text


@dataclass(frozen=True)
class WheelOptions(OptionTable):
    """The options that repair and check share. For most, check falls back on the config's `repair` keys."""

    python: str | None = option(
        PathText("EXE"),
        key=None,
        help="the Python whose environment has the wheel's requirements installed, such as torch",
    )
    jobs: int | None = option(
        Integer("N", positive),
        short="-j",
        key=None,
        help="the number of threads",
        default_help="all usable cores",
    )
    disable_isa_ext_check: bool = option(
        SWITCH,
        False,
        inherits="repair.disable_isa_ext_check",
        group=PLATFORM_TAG,
        help="accept binaries that need x86-64-v2 or newer",
    )
    exclude: tuple[str, ...] = option(
        GLOBS,
        (),
        inherits="repair.exclude",
        group=LIBRARIES,
        help="a library that users install themselves, so the wheel need not hold it",
    )
    sysroot: str = option(
        PathText("DIR"),
        "",
        key=None,
        group=LIBRARIES,
        help="look for system libraries under this root folder, such as a cross-compilation sysroot",
    )
    cuda_arch: tuple[str, ...] = option(
        kinds.CUDA_ARCHS,
        (),
        inherits="repair.cuda_arch",
        group=GPUS,
        help='the NVIDIA GPUs that the wheel must run on, as in "8.0;9.0"',
    )
    rocm_arch: tuple[str, ...] = option(
        kinds.ROCM_ARCHS,
        (),
        inherits="repair.rocm_arch",
        group=GPUS,
        help='the AMD GPUs that the wheel must run on, as in "gfx90a;gfx942"',
    )
    max_size: str | None = option(
        kinds.SIZE,
        inherits="repair.max_size",
        group=ARCHIVE,
        help="fail if the wheel is larger than this, as in 850MB",
    )
    ignore: tuple[str, ...] = option(
        FindingPatterns("CODE[:GLOB]", _finding_pattern),
        (),
        key="check.ignore",
        extends="check.ignore",
        help="ignore check's findings with this code; with GLOB, only in the files whose paths match",
    )

    # The variant of the build that made the wheel, if that is known. It counts in place of the wheel's label.
    variant: Variant | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)  # for VIRTUAL_ENV, CUDA_HOME, ...
    catalog: Catalog = field(default_factory=default_catalog, repr=False)

    def _mistakes(self) -> Iterator[Finding]:
        return self._missing_folder("sysroot")


@dataclass(frozen=True)
class CheckOptions(WheelOptions):
    """The options of `manywheel check`."""

    SECTION = "check"

    strict: bool = option(SWITCH, False, help="fail on warnings too")
    pypi: bool = option(
        SWITCH, False, key=None, help="also report what PyPI would refuse; this needs the `pypi` extra"
    )

    def _mistakes(self) -> Iterator[Finding]:
        import shutil

        yield from super()._mistakes()
        # check runs this Python only for a wheel that has requirements, so a typo could go unnoticed.
        if self.python is not None and not shutil.which(self.python):
            yield self.source("python").error(
                f"{self.python} is not a working Python: there is no such program"
            )
