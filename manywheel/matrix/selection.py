"""Select builds: those that a rule of the config matches, that a pull request runs, or that a user names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from manywheel.catalog import lanes
from manywheel.catalog.variants import series
from manywheel.config import Config, Rule
from manywheel.errors import InputError
from manywheel.findings import error
from manywheel.matrix.model import Combination, Group, Lane, Matrix, python_order


def matches(rule: Rule, combination: Combination) -> bool:
    """Tell whether an `exclude` or `pull_request` rule matches a combination on every axis that it names."""
    names = {
        "python": [combination.python],
        # `accelerator: cu130` matches one CUDA version, and `accelerator: cuda` matches all.
        "accelerator": [combination.accelerator, combination.variant.partition(".torch")[0]],
        "version": [combination.version, combination.version.partition(".")[0]],
        "arch": [combination.arch],
        "torch": [combination.torch, series(combination.torch)],
    }
    return all(any(name in values for name in names[axis]) for axis, values in rule.axes.items())


def for_pull_request(matrix: Matrix, config: Config) -> Matrix:
    """Return the part of the matrix that a pull request builds.

    Without `pull_request` rules, that is one build for each accelerator: the oldest Python, with the newest
    versions of the accelerator and of torch.
    """
    if (rules := config.pull_request) is not None:
        return _narrowed(matrix, lambda combination: any(matches(rule, combination) for rule in rules))
    preferred = sorted(matrix.lanes, key=_preference)
    one_each = {lane.accelerator.name: lane for lane in preferred}.values()
    names = {lane.combination(_oldest_with_most_torches(lane)).name for lane in one_each}
    return _narrowed(matrix, lambda combination: combination.name in names)


def by_name(matrix: Matrix, globs: Sequence[str]) -> Matrix:
    """Return the builds whose names match any of the globs, with all of their tests."""
    if unmatched := [glob for glob in globs if not any(build.is_named_by(glob) for build in matrix.builds)]:
        fix = "`manywheel matrix` lists the names"
        raise InputError(
            *(error("pattern-unmatched", f"no build matches {glob}", fix=fix) for glob in unmatched)
        )
    chosen = [build for build in matrix.builds if any(build.is_named_by(glob) for glob in globs)]
    names = {build.lane.combination(python).name for build in chosen for python in build.serves}
    names |= {test.combination(python).name for test in matrix.tests for python in test.pythons}
    return _narrowed(matrix, lambda combination: combination.name in names)


def _oldest_with_most_torches(lane: Lane) -> str:
    """Choose a Python. With the stable ABI, the oldest may be one that later versions of torch lack."""
    return min(lane.pythons, key=lambda python: (-len(lane.torches_for(python)), python_order(python)))


def _preference(lane: Lane) -> tuple[bool, bool, list[int], list[int]]:
    """Return a sort key that puts the best lane for a pull request last."""
    version, torch = (list(map(int, re.findall(r"\d+", text))) for text in (lane.version, lane.torch))
    return lane.arch == lanes.load().default_arch, not lane.emulated, version, torch


def _narrowed(matrix: Matrix, keep: Callable[[Combination], bool]) -> Matrix:
    """Return the matrix with only the combinations that `keep` accepts, and the builds that they need."""

    def kept(group: Group) -> tuple[str, ...]:
        chosen = {python for python in group.pythons if any(map(keep, group.combinations(python)))}
        if isinstance(group, Lane):  # with abi3, also keep the Python that builds the wheel
            chosen |= {group.build_for(python).python for python in chosen}
        return tuple(python for python in group.pythons if python in chosen)

    built = {lane.name: replace(lane, pythons=pythons) for lane in matrix.lanes if (pythons := kept(lane))}
    tests = [
        replace(test, pythons=pythons, wheels=wheels)
        for test in matrix.tests
        if (wheels := built.get(test.wheels.name))
        and (pythons := tuple(python for python in kept(test) if python in wheels.pythons))
    ]
    return replace(matrix, lanes=tuple(built.values()), tests=tuple(tests))
