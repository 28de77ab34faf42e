"""Expand the config's targets into lanes and device tests, and record why other combinations are dropped.

A matrix can then be narrowed to the builds of a pull request, or to builds chosen by name.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import product

from manywheel.catalog import gpus, lanes
from manywheel.catalog.runtimes import version_key
from manywheel.catalog.torch_releases import lookup, released, torch_order
from manywheel.catalog.variants import NIGHTLY, TORCH, Variant, series
from manywheel.config import Config, Rule, Target, pins
from manywheel.config.jobs import GENERAL, PUBLISHER
from manywheel.errors import InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.gpucode.architectures import capability, parse_cuda_archs
from manywheel.matrix.jobs import jobs_of
from manywheel.matrix.lanes import LaneMaker, variant_with
from manywheel.matrix.model import Combination, DeviceTest, Dropped, Group, Lane, Matrix, python_order
from manywheel.options.kinds import did_you_mean


def plan(config: Config, catalog: lanes.LaneCatalog | None = None) -> Matrix:
    """Return a config's matrix, with warnings in its `findings`. Raise InputError if the config is wrong."""
    _require_keys(config)
    return _MatrixPlanner(config, catalog or lanes.load()).plan()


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
    if unmatched := [
        glob for glob in globs if not any(fnmatchcase(build.name, glob) for build in matrix.builds)
    ]:
        fix = "`manywheel matrix` lists the names"
        raise InputError(
            *(error("pattern-unmatched", f"no build matches {glob}", fix=fix) for glob in unmatched)
        )
    chosen = [build for build in matrix.builds if any(fnmatchcase(build.name, glob) for glob in globs)]
    names = {build.lane.combination(python).name for build in chosen for python in build.serves}
    names |= {test.combination(python).name for test in matrix.tests for python in test.pythons}
    return _narrowed(matrix, lambda combination: combination.name in names)


def _oldest_with_most_torches(lane: Lane) -> str:
    """Choose a Python. With the stable ABI, the oldest may be one that later versions of torch lack."""
    return min(lane.pythons, key=lambda python: (-len(lane.torches_for(python)), python_order(python)))


def _require_keys(config: Config) -> None:
    required = (
        ("project", config.project, "NAME"),
        (
            "python",
            config.pythons or (config.targets and all(t.pythons for t in config.targets)),
            "[3.12, 3.13]",
        ),
        ("targets", config.targets, "[{accelerator: cpu}]"),
    )
    missing = [
        error(
            "config-missing-key",
            f"a matrix needs `{key}`",
            file=str(config.path),
            fix=f"add `{key}: {example}`",
        )
        for key, value, example in required
        if not value
    ]
    if missing:
        raise InputError(*missing)


class _MatrixPlanner:
    """Goes through the targets, and collects their lanes, tests, dropped combinations and findings."""

    def __init__(self, config: Config, catalog: lanes.LaneCatalog) -> None:
        self.config = config
        self.catalog = catalog
        self.lanes: dict[tuple[str, str], Lane] = {}
        self.tests: list[DeviceTest] = []
        self.dropped: list[Dropped] = []
        self.findings: list[Finding] = []
        self.first_targets: dict[tuple[str, str], Target] = {}
        self.is_short_of_torch = False  # whether the current target has lost a build to torch or to an image
        self.maker = LaneMaker(config, catalog, self.findings)

    def plan(self) -> Matrix:
        # Test-only targets go last, since they need to know which wheels exist.
        for target in sorted(self.config.targets, key=lambda t: bool(self.accelerator(t).tests)):
            self.add_target(target)
        if not self.lanes:  # then there is nothing left that a warning could keep working
            self.findings = [
                replace(f, severity="error") if f.code == "config-empty-target" else f for f in self.findings
            ]
        if has_errors(self.findings):
            raise InputError(*dict.fromkeys(f for f in self.findings if f.severity == "error"))
        built, tests, dropped = tuple(self.lanes.values()), tuple(self.tests), tuple(self.dropped)
        self.findings += _unused_settings(self.config, self.catalog, built, tests, dropped)
        for lane in built:
            self.findings += _lane_warnings(lane, self.catalog, str(self.config.path))
        self.findings += _runner_warnings(self.config)
        self.findings += _pin_warnings(self.config, built)
        findings = tuple(dict.fromkeys(self.findings))
        return Matrix(self.config.project, built, tests, dropped, findings, self.config.sdist)

    def accelerator(self, target: Target) -> lanes.Accelerator:
        return self.catalog.accelerators[target.accelerator]

    def add_error(self, target: Target, code: str, cause: str, fix: str) -> None:
        self.findings.append(error(code, cause, file=self.config.place(target.line), fix=fix))

    def add_target(self, target: Target) -> None:
        accelerator = self.accelerator(target)
        first_dropped = len(self.dropped)
        has_builds, self.is_short_of_torch = False, False
        torches = target.torches or self.config.torches or ("",)
        if self.config.torch_stable_abi and not (torches[0] or accelerator.tests):
            fix = "list the versions to test with under `torch`; the oldest is the one to build with"
            self.add_error(target, "config-value", "`torch_stable_abi` needs `torch`", fix)
        is_stable = self.config.torch_stable_abi and bool(torches[0])
        for version, together, arch in product(
            target.versions or [""],
            [sorted(torches, key=torch_order)] if is_stable else [[torch] for torch in torches],
            target.architectures or [self.catalog.default_arch],
        ):
            major = version.partition(".")[0]
            toolkit = next((each for each in target.toolkits if each.startswith(f"{major}.")), "")
            has_builds |= self.add_lane(
                target, Variant(accelerator, version, "", toolkit, is_stable), together, arch
            )
        if not has_builds:
            reasons = "; ".join(dict.fromkeys(dropped.reason for dropped in self.dropped[first_dropped:]))
            cause = f"this {accelerator.name} target has no builds: {reasons}"
            place, fix = self.config.place(target.line), "change the target, or remove it"
            # What is known about torch changes, and that must not break a config that loaded before.
            report = warning if self.is_short_of_torch else error
            self.findings.append(report("config-empty-target", cause, file=place, fix=fix))

    def add_lane(self, target: Target, base: Variant, torches: Sequence[str], arch: str) -> bool:
        """Add a lane or a device test, and tell whether it has any Python.

        With the stable ABI, it is built with the first of `torches` that exists, and tested with the rest.
        """
        variant, wanted = base, target.pythons or self.config.pythons
        tested: dict[str, tuple[str, ...]] = {}
        for torch in torches:
            this = variant_with(self.config, base, torch)
            if torch == NIGHTLY and len(torches) > 1 and not tested:
                continue  # it is listed to be tested with, and a release must not be built against it
            if pythons := [
                p for p in list(tested) or wanted if self.keep(target, this, arch, p, bool(tested))
            ]:
                variant = variant if tested else this
                tested |= {python: (*tested.get(python, ()), torch) for python in pythons}
        if not tested or not self.is_first(target, variant, arch):
            return bool(tested)
        if wheels := self.tested_lane(variant, arch):
            self.tests.append(self.maker.device_test(target, variant, tuple(tested), wheels))
        else:
            self.require_usable_toolkit(target, variant)
            lane = self.maker.lane(target, variant, arch, tuple(tested))
            lane = replace(lane, stable_torches=tested) if base.stable_abi else lane
            self.require_own_file_names(target, lane)
            self.lanes[variant.label, arch] = lane
        return True

    def keep(self, target: Target, variant: Variant, arch: str, python: str, only_tests: bool) -> bool:
        """Tell whether a combination can be built, or only tested. If not, record it as dropped."""
        pinned = replace(variant, stable_abi=False)
        name = variant.accelerator.name
        combination = Combination(python, name, variant.version, arch, pinned.label, variant.torch)
        excluded = (
            f"excluded on line {rule.line}" for rule in self.config.exclusions if matches(rule, combination)
        )
        if not (reason := next(excluded, "") or self.why_unavailable(target, variant, arch, python)):
            reason = self.why_torch_unavailable(target, variant if only_tests else pinned, arch, python)
            reason = reason or self.why_image_unfit(target, variant, arch, python)
            self.is_short_of_torch |= bool(reason)
        if reason:
            self.dropped.append(Dropped(combination, reason))
        return not reason

    def why_image_unfit(self, target: Target, variant: Variant, arch: str, python: str) -> str:
        """Return what the catalog's image lacks for a combination, or an empty string."""
        if target.image:
            return ""
        if variant.toolkit.pythons and python not in variant.toolkit.pythons:
            return (
                f"the image for {variant.accelerator.label(variant.toolkit_version)} predates Python {python}"
            )
        library = self.catalog.architectures[arch].torch_needs
        is_supplied = "before_build" in self.config.hooks or TORCH in self.config.runtimes
        if library and variant.torch and not is_supplied:
            return f"torch for {arch} needs {library}, which neither the image nor a hook installs"
        return ""

    def why_unavailable(self, target: Target, variant: Variant, arch: str, python: str) -> str:
        """Return why the catalog rules a combination out, or an empty string."""
        accelerator = variant.accelerator
        if arch not in accelerator.images:
            return f"{accelerator.name} exists only on {' and '.join(accelerator.images)}"
        missing = {**self.catalog.architectures[arch].missing_pythons, **accelerator.missing_pythons}
        if python in missing:
            return missing[python]
        if not target.image and python not in self.catalog.pythons:
            return f"the catalog's images have no Python {python}"
        tested = self.tested_lane(variant, arch)
        if accelerator.tests and not (tested and python in tested.pythons):
            return f"{accelerator.name} tests the {accelerator.tests} wheel for {arch}, which is not built"
        return ""

    def why_torch_unavailable(self, target: Target, variant: Variant, arch: str, python: str) -> str:
        """Return why there is no torch to build a combination against, or an empty string."""
        if not variant.torch or variant.accelerator.tests:
            return ""
        if (target.torch_from or self.config.torch_from) == "image":
            return ""
        # The built-in catalog describes only PyTorch's own index, so it is no guide to another one.
        is_own_index = TORCH not in self.config.runtimes
        read_there = {key: release for key, release in self.config.learned.items() if release.lanes}
        releases = self.config.torch_releases if is_own_index else read_there
        if release := lookup(releases, variant.torch):
            known = python if python in self.catalog.pythons or release.lanes else ""
            lack = release.why_lacking(variant.torch_base, arch, known)
            return lack and f"torch {variant.torch} has {lack.replace(variant.torch_base, variant.base)}"
        if not is_own_index:
            return ""
        # A nightly is likely to have what the newest release has.
        newest = releases[released(releases)[-1]]
        if variant.torch != NIGHTLY or newest.why_lacking(variant.torch_base, arch, python):
            cause = (
                f"the catalog has no torch {variant.torch}, "
                "so it is assumed to exist for every variant and Python"
            )
            fix = "run `manywheel catalog update`, or `exclude` what this torch was not built for"
            self.findings.append(note("config-unknown-torch", cause, file=str(self.config.path), fix=fix))
        return ""

    def tested_lane(self, variant: Variant, arch: str) -> Lane | None:
        """Return the lane whose wheels a test-only variant such as tpu tests, or None."""
        tested = self.catalog.accelerators.get(variant.accelerator.tests)
        return self.lanes.get((replace(variant, accelerator=tested).label, arch)) if tested else None

    def require_usable_toolkit(self, target: Target, variant: Variant) -> None:
        """Add an error if a lane's toolkit is older than its torch's, or is in no known image."""
        accelerator, toolkit, oldest = variant.accelerator, variant.toolkit_version, variant.oldest_version
        if variant.newer_toolkit and not variant.torch:
            cause = "`toolkit` needs `torch`, whose own runtime proves that the newer toolkit's code loads"
            self.add_error(target, "config-value", cause, f"add `torch`, or write `version: {toolkit}`")
        elif toolkit and version_key(toolkit) < version_key(oldest):
            cause = f"the toolkit {toolkit} is older than the {oldest} that {variant.label} is built for"
            self.add_error(
                target, "config-value", cause, f"remove `toolkit`, or name {oldest} or a later one"
            )
        elif toolkit and not (variant.known_toolkit or target.image):
            cause = f"{variant.label} needs {accelerator.name} {toolkit}, which the catalog has no image for"
            usable = accelerator.toolkits_of(toolkit.partition(".")[0])
            fix = f"set `toolkit` to one of {', '.join(usable)}, or " * bool(usable)
            fix += "give this target an `image`"
            self.add_error(target, "config-value", cause, fix)

    def require_own_file_names(self, target: Target, lane: Lane) -> None:
        """Add an error if `label` gives a wheel of this lane the same file name as one of an earlier lane."""
        for other in self.lanes.values():
            shares_tag = lane.py3_none or {*other.pythons} & {*lane.pythons}
            if (other.label, other.arch) == (lane.label, lane.arch) and shares_tag:
                label = f"the label {lane.label}" if lane.label else "no label"
                cause = (
                    f"{other.name} and {lane.name} both have {label}, so their wheels would share a file name"
                )
                fix = "put {variant} in `label`, or set `label` on each target"
                self.add_error(target, "config-duplicate-build", cause, fix)
                return

    def is_first(self, target: Target, variant: Variant, arch: str) -> bool:
        """Tell whether no earlier target has this variant and architecture. If one has, add an error."""
        if first := self.first_targets.get((variant.label, arch)):
            consequence = (
                "its test would run twice"
                if variant.accelerator.tests
                else "two wheels would share a file name"
            )
            cause = f"the target on line {first.line} already has {variant.label} on {arch}, so {consequence}"
            fix = "remove one of the two targets"
            if first is target and variant.torch:
                fix = f"list only one version of torch {series(variant.torch)}"
            self.add_error(target, "config-duplicate-build", cause, fix)
            return False
        self.first_targets[variant.label, arch] = target
        return True


def _unused_settings(
    config: Config,
    catalog: lanes.LaneCatalog,
    built: Sequence[Lane],
    tests: Sequence[DeviceTest],
    dropped: Sequence[Dropped],
) -> Iterator[Finding]:
    """Warn about rules, Pythons, torch versions and runners that have no effect on the matrix."""
    unused = partial(warning, "config-unused", file=str(config.path))
    groups: list[Group] = [*built, *tests]
    kept = [group.combination(python) for group in groups for python in group.pythons]
    for key, rules, combinations in (
        ("exclude", config.exclusions, [item.combination for item in dropped]),
        ("pull_request", config.pull_request or (), kept),
    ):
        for rule in rules:
            if not any(matches(rule, combination) for combination in combinations):
                place = config.place(rule.line)
                yield unused(f"this `{key}` rule matches nothing", file=place, fix="correct it, or remove it")
    for python in config.pythons:
        if not any(python in lane.pythons for lane in built):
            fix = f"the catalog has {', '.join(catalog.pythons)}; for another, set the target's `image`"
            if python in catalog.pythons:
                fix = "`manywheel matrix` gives the reasons under Dropped"
            yield unused(f"no wheel is built for Python {python}", fix=fix)
    for lane in built:
        if lane.options(config, "build").get("stop_after") and not jobs_of(config, lane).continuations:
            fix = "remove it, or allow `build.continuations`, which need the compiler cache"
            yield unused(f"`build.stop_after` has no effect, because no job continues {lane.name}", fix=fix)
    for torch in config.torches:
        if not any(torch in lane.torches for lane in built):
            yield unused(
                f"no wheel is built for torch {torch}",
                fix="`manywheel matrix` gives the reasons under Dropped",
            )
    used = {lane.arch for lane in built} | {catalog.device_runner_key(g.accelerator, g.arch) for g in groups}
    for name in sorted(config.runners.keys() - used - {GENERAL} - ({PUBLISHER} if config.publish else set())):
        yield unused(
            f"nothing runs on the {name} runner", fix="remove it from `runners`, or add a target that uses it"
        )


def _lane_warnings(lane: Lane, catalog: lanes.LaneCatalog, place: str) -> Iterator[Finding]:
    """Warn about an image for the wrong architecture, and about GPUs that the CUDA version cannot target."""
    named = [arch for arch in catalog.architectures if arch in lane.image]
    if named and lane.arch not in named:
        cause = f"the image {lane.image} seems to be for {named[0]}, but is used for {lane.name}"
        yield warning("config-value", cause, file=place, fix="use the placeholder {arch} in the image's name")
    if lane.accelerator.has_ptx and (toolkit := lane.parts.toolkit_version) in lane.accelerator.toolkits:
        # Only the range is checked, because nvcc also supports Jetson boards that the catalog does not list.
        known = [
            arch.gpu
            for cpu in ("x86_64", "aarch64")
            for arch in parse_cuda_archs(gpus.cuda_gpus(toolkit, cpu))
        ]
        for arch in parse_cuda_archs(lane.gpus):
            if not min(known) <= arch.gpu <= max(known):
                cause = f"CUDA {toolkit} cannot compile for compute capability {capability(arch.gpu)}"
                fix = "leave that GPU out of `cuda_arch`, in a target for that CUDA version alone"
                fix += "; or name a newer `toolkit`" * bool(lane.torch and arch.gpu > max(known))
                yield warning("config-value", cause, file=place, fix=fix)


def _pin_warnings(config: Config, built: Sequence[Lane]) -> Iterator[Finding]:
    """Warn about each entry of the pins file that pins nothing, since the release would float unnoticed."""
    known = {
        "images": {lane.pinned_as for lane in built},
        "gpus": {lane.name for lane in built},
        "requirements": {lane.variant for lane in built},
    }
    warn = partial(warning, "pin-unused", file=str(pins.path_for(config.path)))
    yield from (warn(cause, fix=fix) for cause, fix in config.pins.ignored)
    for table, names in known.items():
        for name in sorted(getattr(config.pins, table).keys() - names):
            fix = did_you_mean(name, names) or "correct it, or remove it if the config no longer builds it"
            yield warn(f"`{table}` has an entry for {name}, which no lane uses", fix=fix)


def _runner_warnings(config: Config) -> Iterator[Finding]:
    runners = [*config.runners.values(), *(target.runner + target.test_runner for target in config.targets)]
    for label in (label for labels in runners for label in labels if label.endswith("-latest")):
        cause, fix = (
            f"the runner {label} can move to a new OS version without notice",
            "name a version, such as ubuntu-24.04",
        )
        yield warning("config-floating-runner", cause, file=str(config.path), fix=fix)


def _preference(lane: Lane) -> tuple[bool, bool, list[int], list[int]]:
    """Return a sort key that puts the best lane for a pull request last."""
    version, torch = (list(map(int, re.findall(r"\d+", text))) for text in (lane.version, lane.torch))
    return lane.arch == lanes.load().default_arch, not lane.emulated, version, torch


def _narrowed(matrix: Matrix, keep: Callable[[Combination], bool]) -> Matrix:
    """Return the matrix with only the combinations that `keep` accepts, and the builds that they need."""

    def kept(group: Group) -> tuple[str, ...]:
        chosen = {python for python in group.pythons if keep(group.combination(python))}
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
