"""The exceptions that end a command. Each carries its findings and the exit code that it stands for."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING, ClassVar

from manywheel.findings import Finding, error

if TYPE_CHECKING:
    from typing_extensions import Self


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
        fix = "make room in the output folder and in TMPDIR, or choose others" if is_full else ""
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
