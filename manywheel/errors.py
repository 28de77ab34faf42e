"""The exceptions that end a command. Each carries its findings and the exit code that it stands for."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar, TypeVar

from manywheel.findings import Finding, error

if TYPE_CHECKING:
    from pathlib import Path

    from typing_extensions import Self

    from manywheel.progress import Progress

_Report = TypeVar("_Report")


class ManywheelError(Exception):
    """The base class of every expected failure. `findings` lists what went wrong, and how to fix it."""

    exit_code: ClassVar[int]

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(map(str, findings)))
        self.findings = findings

    @classmethod
    def of(cls, code: str, cause: str, *, file: str = "", fix: str = "") -> Self:
        """Create the exception from a single error finding."""
        return cls(error(code, cause, file=file, fix=fix))

    @classmethod
    def from_os_error(cls, problem: OSError) -> Self:
        """Create the exception from a failed system call, such as a write to a full disk."""
        is_full = problem.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "make room in the output folder and in TMPDIR, or move them to a larger disk" if is_full else ""
        return cls.of("io-error", problem.strerror or str(problem), file=str(problem.filename or ""), fix=fix)


class FaultError(ManywheelError):
    """Something is wrong with the wheel, the build or the repository."""

    exit_code = 1


class InputError(ManywheelError):
    """The arguments, the config or an input file cannot be understood."""

    exit_code = 2


class UntestableError(ManywheelError):
    """This machine cannot run the test, so the wheel has neither passed nor failed."""

    exit_code = 3


def report_each(
    wheels: Iterable[Path],
    work: Callable[[Path], _Report],
    failed: Callable[[Path, ManywheelError], _Report],
    progress: Progress,
) -> Iterator[_Report]:
    """Yield the report of `work` on each distinct wheel, as soon as that wheel is done.

    If `work` raises one of these exceptions or an OSError, `failed` makes the report, and the other wheels
    still get their turn.
    """
    for wheel in dict.fromkeys(wheels):
        progress.start_wheel(wheel.name)
        try:
            report = work(wheel)
        except OSError as problem:
            report = failed(wheel, FaultError.from_os_error(problem))
        except ManywheelError as problem:
            report = failed(wheel, problem)
        finally:
            progress.pause()
        yield report
