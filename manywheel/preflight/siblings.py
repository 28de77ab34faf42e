"""The other wheels of the same call that a wheel requires: no index has them yet."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manywheel.archive.wheelname import WheelName
from manywheel.errors import ManywheelError
from manywheel.preflight.interpreter import Interpreter
from manywheel.preflight.subject import Subject


def required_siblings(
    subject: Subject, others: Sequence[Path], interpreter: Interpreter
) -> dict[Path, Subject]:
    """At most one for each project, needed directly or through another. Markers are left to the installer."""
    chosen: dict[Path, Subject] = {}
    projects = {subject.project}
    waiting = list(subject.requirements)
    while waiting:
        requirement = waiting.pop(0)
        if canonicalize_name(requirement.name) in projects or requirement.url:
            continue
        candidates = dict(_candidates(requirement, others, interpreter))
        # One call may hold several variants: the wheel's own is best, then one that suits them all.
        for label in (subject.label, "", None):
            if path := next((p for p, other in candidates.items() if label in (None, other.label)), None):
                chosen[path] = candidates[path]
                projects.add(chosen[path].project)
                waiting += chosen[path].requirements
                break
    return chosen


def _candidates(
    requirement: Requirement, others: Sequence[Path], interpreter: Interpreter
) -> Iterator[tuple[Path, Subject]]:
    for path in others:
        with contextlib.suppress(ManywheelError, OSError):  # its own report says what is wrong with it
            name = WheelName.parse(path.name)
            if (
                canonicalize_name(name.distribution) == canonicalize_name(requirement.name)
                and requirement.specifier.contains(name.version, prereleases=True)
                and _installs_in(interpreter, name)
            ):
                yield path, Subject.of_wheel(path)


def _installs_in(interpreter: Interpreter, name: WheelName) -> bool:
    version = tuple(map(int, interpreter.full_version.split(".")[:2]))
    supported = [
        *tags.cpython_tags(version, [interpreter.abi], interpreter.platforms),
        *tags.compatible_tags(version, interpreter.abi.removesuffix("t"), interpreter.platforms),
    ]
    return not set(map(str, supported)).isdisjoint(name.tags)
