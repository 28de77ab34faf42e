"""The options of `manywheel repair`, some of which `manywheel show` takes too."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from manywheel.findings import Finding
from manywheel.options import kinds
from manywheel.options.check import ARCHIVE, GPUS, LIBRARIES, PLATFORM_TAG, WheelOptions
from manywheel.options.kinds import (
    GLOBS,
    SWITCH,
    BadValue,
    Choice,
    Integer,
    Kind,
    Names,
    Paths,
    PathText,
    PathValue,
    SearchPath,
    integer,
)
from manywheel.options.table import option

if TYPE_CHECKING:
    from manywheel.gpucode.trim import PtxMode
    from manywheel.wheel.filename import WheelName

# The options that decide where each library comes from, and which tag the wheel gets.
SHOW_OPTIONS = (
    *("plat", "only_plat", "disable_isa_ext_check", "exclude", "include", "provider", "runtime"),
    *("ldpaths", "sysroot", "python", "local_version", "ignore", "jobs"),
)


def split_include(item: str) -> tuple[str, str]:
    """Split NAME_OR_PATH[=DEST] into the source and the destination, which may be empty."""
    source, equals, destination = item.rpartition("=")
    return (source, destination) if equals and not os.path.exists(item) else (item, "")


def _platform_tag(text: str) -> str:
    from manywheel.deps.policy import PlatformTag

    if text != "auto" and not PlatformTag.parse(text):
        raise BadValue(
            f"`{text}` is not a Linux platform tag", "write a tag such as manylinux_2_28_x86_64, or auto"
        )
    return text


def _platform_tag_or_policy(text: str) -> str:
    """Parse a platform tag from the config. It may leave out the architecture, which each build adds."""
    from manywheel.deps.policy import PlatformTag

    return text.lower() if PlatformTag.parse(f"{text.lower()}_x86_64") else _platform_tag(text.lower())


def _local_version(text: str) -> str:
    if text and not re.fullmatch(r"\+?[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", text):
        raise BadValue(f"`{text}` is not a local version", "use only letters, digits and dots, as in cu130")
    return text


def _build_tag(text: str) -> str:
    if text and not re.fullmatch(r"\d[\w.]*", text, re.ASCII):
        raise BadValue(f"`{text}` is not a build tag", "start with a digit, and use only letters and digits")
    return text


def _inside_wheel(text: str, prefix: str = "") -> str:
    path = prefix + text
    if path.startswith("/") or ".." in path.split("/") or re.search(r"[:$\0]", path):
        raise BadValue(
            f"`{text}` is not a place inside the wheel", "use a relative path without `..`, `:` or `$`"
        )
    return text


def _include_in_config(text: str) -> str:
    """Validate an `include` entry from the config, rejecting only a DEST that starts with / or ../.

    Any other `=` may be part of the name of a file that the build has not created yet.
    """
    if found := re.search(r"=((?:\.\.)?/[^=]*)$", text):
        _inside_wheel(found[1])
    return text


class OtherWheel(NamedTuple):
    """A wheel of the same project that fits another torch. It is a row of the preload's OTHER_WHEELS."""

    field: str
    start: str
    torch: str
    command: str  # SERIES stands for the installed torch's MAJOR.MINOR


@dataclass(frozen=True)
class RepairOptions(WheelOptions):
    """The options of `manywheel repair`."""

    SECTION = "repair"

    wheel_dir: Path = option(
        PathValue("DIR"), Path("wheelhouse"), short="-w", key=None, help="the folder for the repaired wheels"
    )
    dry_run: bool = option(SWITCH, False, key=None, help="print the plan, and write nothing")
    preflight: bool = option(
        SWITCH,
        False,
        key=None,
        help="also install and import each repaired wheel, as `manywheel preflight` does",
    )

    plat: str = option(
        Kind("TAG", _platform_tag, in_config=_platform_tag_or_policy),
        "auto",
        variable="AUDITWHEEL_PLAT",
        group=PLATFORM_TAG,
        help="the platform tag that the wheel must qualify for, such as manylinux_2_28_x86_64",
        default_help="auto, the most compatible tag that fits",
    )
    only_plat: bool = option(
        SWITCH, False, group=PLATFORM_TAG, help="use only the --plat tag, even if a more compatible one fits"
    )
    no_update_tags: bool = option(SWITCH, False, group=PLATFORM_TAG, help="keep the wheel's platform tags")
    allow_pure_python_wheel: bool = option(
        SWITCH, False, group=PLATFORM_TAG, help="accept a wheel that has no binaries"
    )

    include: tuple[str, ...] = option(
        Paths("NAME_OR_PATH[=DEST]", in_config=_include_in_config),
        (),
        group=LIBRARIES,
        help="also bundle this library, file or folder, such as a library that is opened with dlopen",
    )
    provider: tuple[str, ...] = option(
        Names("DIST", in_config=kinds.distribution_name),
        (),
        group=LIBRARIES,
        help="link to the libraries of this installed distribution, instead of bundling them",
    )
    keep_name: tuple[str, ...] = option(
        GLOBS, (), group=LIBRARIES, help="bundle this library under its original name, with no hash"
    )
    rename: tuple[str, ...] = option(
        GLOBS,
        (),
        group=LIBRARIES,
        help="add a hash to the name of this bundled library, even if repair would normally keep the name",
    )
    keep_copies: bool = option(
        SWITCH,
        False,
        group=LIBRARIES,
        help="keep a library's aliases, such as libfoo.so, as full copies that others can link against",
    )
    lib_dir: str | None = option(
        Kind("PATH", _inside_wheel),
        group=LIBRARIES,
        help="the folder inside the wheel for bundled libraries",
        default_help="NAME.libs",
    )
    lib_sdir: str | None = option(
        Kind("SUFFIX", partial(_inside_wheel, prefix="name")),
        short="-L",
        group=LIBRARIES,
        help="name the folder for bundled libraries after the distribution, with this suffix, such as .libs",
    )
    ldpaths: tuple[str, ...] | None = option(
        SearchPath("DIR:DIR"),
        group=LIBRARIES,
        help="look for libraries in these folders, instead of LD_LIBRARY_PATH and the system's folders",
    )
    library_path: tuple[str, ...] = option(
        SearchPath(),
        (),
        flag=None,
        key=None,
        variable="AUDITWHEEL_LD_LIBRARY_PATH",
        help="folders to search for libraries first",
    )
    ld_library_path: tuple[str, ...] = option(
        SearchPath(),
        (),
        flag=None,
        key=None,
        variable="LD_LIBRARY_PATH",
        help="folders to search after AUDITWHEEL_LD_LIBRARY_PATH, unless --ldpaths is given",
    )
    strip: bool = option(SWITCH, False, group=LIBRARIES, help="remove symbol tables and debug information")
    clear_execstack: bool = option(
        SWITCH, False, group=LIBRARIES, help="clear the flag by which a library asks for an executable stack"
    )
    patcher: str = option(
        Choice("auto", "patchelf", "lief-patchelf", "none"),
        "auto",
        variable="AUDITWHEEL_PATCHER",
        group=LIBRARIES,
        help="the tool that edits binaries; lief-patchelf means patchelf; none makes any edit an error",
    )
    patchelf: str | None = option(
        PathText(),
        flag=None,
        key=None,
        variable="MANYWHEEL_PATCHELF",
        help="a patchelf program to use for every edit, instead of the built-in editor",
    )

    runtime: str = option(
        Choice("auto", "link", "bundle", "bundle-all"),
        "auto",
        group=GPUS,
        help="how the wheel gets its GPU runtime: link to the vendor's wheels, bundle the libraries that "
        "it uses, or bundle them all",
    )
    ptx: PtxMode = option(
        kinds.PTX_MODE,
        "auto",
        group=GPUS,
        help="keep or strip PTX; auto strips it from a release, unless a GPU in --cuda-arch needs it",
    )
    prune_archs: bool = option(
        SWITCH, False, group=GPUS, help="remove the CUDA code that no GPU in --cuda-arch can run"
    )

    local_version: str | None = option(
        Kind("LABEL", _local_version),
        group=ARCHIVE,
        help="set the version's local label, such as cu130 for 1.0+cu130; --local-version '' removes it",
    )
    build_tag: str | None = option(
        Kind("N", _build_tag), group=ARCHIVE, help="set the wheel's build tag; --build-tag '' removes it"
    )
    require: tuple[str, ...] = option(
        kinds.REQUIREMENTS, (), group=ARCHIVE, help="add this requirement to the wheel's metadata"
    )
    drop_require: tuple[str, ...] = option(
        Names("NAME"), (), group=ARCHIVE, help="remove the wheel's requirements on this distribution"
    )
    zip_compression_level: int | None = option(
        Integer("0-9", partial(integer, least=-1, most=9)),  # -1 is zlib's name for its default
        short="-z",
        variable="AUDITWHEEL_ZIP_COMPRESSION_LEVEL",
        group=ARCHIVE,
        help="compress every file again at this level, instead of copying unchanged files as they are",
    )
    source_date_epoch: int | None = option(
        Integer(parse=integer),
        flag=None,
        key=None,
        variable="SOURCE_DATE_EPOCH",
        help="the time to give the files in the wheel, in seconds since 1970",
    )
    # Given a wheel and its CPU architecture, this lists what the config builds beside it.
    other_wheels: Callable[[WheelName, str], list[OtherWheel]] = field(
        default=lambda *_: [], repr=False, compare=False
    )

    def _mistakes(self) -> Iterator[Finding]:
        yield from super()._mistakes()
        from manywheel.deps.policy import PlatformTag

        if self.plat != "auto" and not PlatformTag.parse(self.plat):
            fix = f"add one, as in {self.plat}_x86_64, or pass --build to use that build's architecture"
            yield self.source("plat").error(f"`{self.plat}` names no CPU architecture", fix)
        if self.prune_archs and not self.cuda_arch:
            fix = 'name them, as in --cuda-arch "8.0;9.0"'
            yield self.source("prune_archs").error("needs to know which GPUs to keep", fix)
        if self.wheel_dir.exists():
            yield from self._missing_folder("wheel_dir")
        for item in self.include:
            try:
                _inside_wheel(split_include(item)[1])
            except BadValue as problem:
                yield self.source("include").error(str(problem), problem.fix)
