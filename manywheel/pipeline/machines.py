"""Run manywheel's own commands in a child process, either on this machine or in a container.

A lane's steps are the commands that a user could type, so they behave the same wherever they run.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from manywheel import limits, process
from manywheel.builder.compiler_cache import CacheUse
from manywheel.environments import portable
from manywheel.environments.containers import Container, ContainerSpec, Engine
from manywheel.errors import FaultError, InputError, UntestableError
from manywheel.findings import Finding, error
from manywheel.progress import Progress

# `python -m manywheel` would let a file in the project's folder hide a module of the same name.
_LAUNCH = (
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; "
    "from manywheel.cli import main_for_parent; sys.exit(main_for_parent(sys.argv[1], sys.argv[2:]))"
)
_EXIT_CODES = (0, FaultError.exit_code, InputError.exit_code, UntestableError.exit_code)


@dataclass(frozen=True)
class Outcome:
    """How one or more commands ended, and all that they reported."""

    exit_code: int = 0
    findings: tuple[Finding, ...] = ()
    printed: tuple[Finding, ...] = ()  # those of the findings that are in the commands' own output
    cache: CacheUse | None = None

    @property
    def unprinted(self) -> list[Finding]:
        """The findings that no command has printed."""
        return [finding for finding in self.findings if finding not in self.printed]

    def then(self, later: Outcome) -> Outcome:
        """Return the outcome of this step followed by another."""
        findings = tuple(dict.fromkeys((*self.findings, *later.findings)))
        return Outcome(later.exit_code, findings, (*self.printed, *later.printed), later.cache or self.cache)


@dataclass(frozen=True)
class Machine:
    """This machine, or a container on it."""

    container: Container | None
    exchange: Path  # a folder that both sides can write to

    def manywheel(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        stdout: IO[bytes] | None = None,
        stderr: IO[bytes] | None = None,
    ) -> Outcome:
        """Run one command with these additional variables. By default its output goes where ours does."""
        report = self.exchange / "findings.json"
        report.unlink(missing_ok=True)
        variables = {**variables, limits.VARIABLE: limits.as_variable()}
        if self.container:
            words = [self.container.python, "-Es", "-c", _LAUNCH, str(portable.INSIDE / "lib"), str(report)]
            command, environment = self.container.command([*words, *arguments], variables)
        else:
            command = [sys.executable, "-c", _LAUNCH, str(Path(__file__).parents[2]), str(report), *arguments]
            environment = {**os.environ, **variables}
        with process.started(command, env=environment, stdout=stdout, stderr=stderr) as child:
            status = child.wait()
        if status in _EXIT_CODES and report.exists():
            findings = tuple(map(Finding.from_json, json.loads(report.read_bytes())))
            return Outcome(status, findings, findings)
        cause = f"`manywheel {arguments[0]}` {process.describe_exit(status)} before it could report"
        return Outcome(FaultError.exit_code, (error("tool-failed", cause, fix="its output has the reason"),))


class Machines:
    """Opens machines for one command. The engine is found, and manywheel packed, when first needed."""

    def __init__(self, scratch: Path, engine: str | None, without_engine: str, progress: Progress) -> None:
        """`scratch` is an empty folder. `without_engine` tells the user how to avoid containers."""
        self._scratch, self._engine_name, self._without_engine = scratch, engine, without_engine
        self._progress = progress

    @cached_property
    def engine(self) -> Engine:
        """The container engine. Raises UntestableError if none works."""
        return Engine.find(self._engine_name, self._without_engine)

    @contextlib.contextmanager
    def open(self, spec: ContainerSpec) -> Iterator[Machine]:
        """Start a container for the length of the block, or yield this machine if `spec` has no image."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            exchange = Path(folder)
            if not spec.image:
                yield Machine(None, exchange)
                return
            self.engine.require_image(spec.image, spec.arch, self._progress)
            with self.engine.start(
                replace(spec, writable=[*spec.writable, exchange]), self._pack
            ) as container:
                yield Machine(container, exchange)

    @cached_property
    def _pack(self) -> portable.Pack:
        return portable.pack(self._scratch / "manywheel")


@contextlib.contextmanager
def machines(engine: str | None, without_engine: str, progress: Progress) -> Iterator[Machines]:
    """Provide `Machines` with a temporary folder, which only this user can read."""
    with tempfile.TemporaryDirectory(prefix="manywheel-") as scratch:
        yield Machines(Path(scratch).resolve(), engine, without_engine, progress)
