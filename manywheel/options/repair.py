"""What the caller may ask of a repair. Each field is the flag of the same name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from manywheel.deps.host import SearchSettings
from manywheel.deps.policy import PlatformTag
from manywheel.gpucode.trim import PtxMode
from manywheel.options.check import WheelPromises


@dataclass(frozen=True)
class RepairOptions(WheelPromises):
    wheel_dir: Path = Path("wheelhouse")
    dry_run: bool = False

    plat: str = "auto"
    only_plat: bool = False
    no_update_tags: bool = False
    allow_pure_python_wheel: bool = False

    include: tuple[str, ...] = ()
    keep_name: tuple[str, ...] = ()
    rename: tuple[str, ...] = ()
    keep_copies: bool = False
    lib_dir: str | None = None
    lib_sdir: str | None = None
    library_path: tuple[str, ...] = ()  # AUDITWHEEL_LD_LIBRARY_PATH
    ld_library_path: tuple[str, ...] = ()  # searched next, unless `ldpaths` is given
    ldpaths: tuple[str, ...] | None = None

    runtime: str = "auto"
    provider: tuple[str, ...] = ()
    ptx: PtxMode = "auto"
    prune_archs: bool = False

    strip: bool = False
    clear_execstack: bool = False
    patcher: str = "auto"

    local_version: str | None = None
    build_tag: str | None = None
    require: tuple[str, ...] = ()
    drop_require: tuple[str, ...] = ()

    zip_compression_level: int | None = None
    source_date_epoch: int | None = None

    @property
    def requested_tag(self) -> PlatformTag | None:
        return PlatformTag.parse(self.plat)

    @property
    def search(self) -> SearchSettings:
        first = self.library_path + (self.ld_library_path if self.ldpaths is None else ())
        return SearchSettings(first, self.ldpaths, self.sysroot)

    def _mistakes(self) -> Iterator[str]:
        yield from super()._mistakes()
        if self.plat != "auto" and not self.requested_tag:
            yield f"--plat {self.plat} is not a Linux platform tag such as manylinux_2_28_x86_64, nor auto"
        if self.zip_compression_level not in (None, *range(-1, 10)):
            yield f"the compression level must be 0 to 9, not {self.zip_compression_level}"
        if self.patcher not in ("auto", "patchelf", "lief-patchelf", "none"):
            yield f"--patcher must be auto, patchelf or none, not {self.patcher}"
        if self.runtime not in ("auto", "link", "bundle", "bundle-all"):
            yield f"--runtime must be auto, link, bundle or bundle-all, not {self.runtime}"
        if self.ptx not in ("auto", "keep", "strip"):
            yield f"--ptx must be auto, keep or strip, not {self.ptx}"
        if self.prune_archs and not self.cuda_arch:
            yield '--prune-archs needs the GPUs to keep, as in --cuda-arch "8.0;9.0"'
        if self.wheel_dir.exists() and not self.wheel_dir.is_dir():
            yield f"--wheel-dir {self.wheel_dir} is not a folder"
        if self.local_version and not re.fullmatch(
            r"\+?[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", self.local_version
        ):
            yield f"--local-version {self.local_version} may hold only letters, digits and dots, as in cu130"
        if self.build_tag and not re.fullmatch(r"\d[\w.]*", self.build_tag, re.ASCII):
            yield f"--build-tag {self.build_tag} must start with a digit, then have only letters and digits"
        for specifier in self.require:
            try:
                Requirement(specifier)
            except InvalidRequirement as problem:
                yield f"--require {specifier} is not a requirement: {str(problem).splitlines()[0]}"
        places = [("--lib-dir", self.lib_dir), ("--lib-sdir", self.lib_sdir and f"name{self.lib_sdir}")]
        places += [("--include", split_include(item)[1]) for item in self.include]
        for flag, place in places:
            if place and (place.startswith("/") or ".." in place.split("/") or re.search(r"[:$\0]", place)):
                yield f"{flag} must name a place inside the wheel, with no '..', ':' or '$'"


def split_include(item: str) -> tuple[str, str]:
    """The source and the destination of NAME_OR_PATH[=DEST]."""
    source, equals, destination = item.rpartition("=")
    return (source, destination) if equals and not os.path.exists(item) else (item, "")
