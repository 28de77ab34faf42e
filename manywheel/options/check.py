"""What the caller may ask of a check. Each field is the flag of the same name."""

from __future__ import annotations

import difflib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from manywheel.catalog import runtimes
from manywheel.catalog.runtimes import Catalog
from manywheel.codes import CODES
from manywheel.errors import InputError
from manywheel.findings import error
from manywheel.gpucode.architectures import parse_cuda_archs, parse_rocm_archs
from manywheel.text import parse_size


@dataclass(frozen=True)
class WheelPromises:
    """The options that `check` and `repair` share."""

    cuda_arch: tuple[str, ...] = ()
    rocm_arch: tuple[str, ...] = ()
    max_size: str | None = None
    exclude: tuple[str, ...] = ()
    disable_isa_ext_check: bool = False

    python: str | None = None
    sysroot: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)  # VIRTUAL_ENV, CUDA_HOME and their like
    catalog: Catalog = field(default_factory=runtimes.load, repr=False)
    jobs: int | None = None

    def __post_init__(self) -> None:
        if mistakes := [error("usage", cause) for cause in self._mistakes()]:
            raise InputError(*mistakes)

    def _mistakes(self) -> Iterator[str]:
        for parse, gpus in ((parse_cuda_archs, self.cuda_arch), (parse_rocm_archs, self.rocm_arch)):
            try:
                parse(gpus)
            except InputError as problem:
                yield from (f"{finding.cause}; {finding.fix}" for finding in problem.findings)
        if self.max_size is not None and parse_size(self.max_size) is None:
            yield f"--max-size {self.max_size} is not a size such as 850MB"
        if self.jobs is not None and self.jobs < 1:
            yield f"--jobs must be at least 1, not {self.jobs}"
        if self.sysroot and not os.path.isdir(self.sysroot):
            yield f"--sysroot {self.sysroot} is not a folder"


@dataclass(frozen=True)
class CheckOptions(WheelPromises):
    ignore: tuple[str, ...] = ()  # CODE, or CODE:GLOB for the files that match

    def _mistakes(self) -> Iterator[str]:
        yield from super()._mistakes()
        # It is run only if a wheel needs its requirements, so a slip would otherwise go unseen.
        if self.python is not None and not shutil.which(self.python):
            yield f"--python {self.python} is not a working Python: there is no such program"
        for code in (entry.partition(":")[0].strip() for entry in self.ignore):
            if code not in CODES:
                near = difflib.get_close_matches(code, CODES, n=1)
                yield f"there is no code {code} to ignore" + (f"; did you mean {near[0]}?" if near else "")
