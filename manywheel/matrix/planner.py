"""Expand the config's targets into lanes and device tests, and record why others are dropped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from manywheel.catalog import lanes
from manywheel.catalog.runtimes import version_key
from manywheel.catalog.torch_releases import lookup, released, torch_order
from manywheel.catalog.variants import NIGHTLY, TORCH, Variant, series
from manywheel.config import Config, Target
from manywheel.errors import InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.matrix.advice import warnings_about
from manywheel.matrix.lanes import LaneMaker, variant_with
from manywheel.matrix.model import Combination, DeviceTest, Dropped, Lane, Matrix
from manywheel.matrix.selection import matches


def plan(config: Config) -> Matrix:
    """Return a config's matrix, with warnings in its `findings`. Raise InputError if the config is wrong."""
    _require_keys(config)
    return _MatrixPlanner(config, lanes.load()).plan()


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
        matrix = Matrix(self.config.project, built, tests, dropped, (), self.config.sdist)
        findings = [*self.findings, *warnings_about(matrix, self.config, self.catalog)]
        return replace(matrix, findings=tuple(dict.fromkeys(findings)))

    def accelerator(self, target: Target) -> lanes.Accelerator:
        return self.catalog.accelerators[target.accelerator]

    def add_error(self, target: Target, code: str, cause: str, fix: str) -> None:
        self.findings.append(error(code, cause, file=self.config.place(target.line), fix=fix))

    def add_target(self, target: Target) -> None:
        accelerator = self.accelerator(target)
        first_dropped = len(self.dropped)
        has_builds = False
        torches = target.torches or self.config.torches or ("",)
        if self.config.torch_stable_abi and not (torches[0] or accelerator.tests):
            fix = "list the versions to test with under `torch`; the oldest is the one to build with"
            self.add_error(target, "config-value", "`torch_stable_abi` needs `torch`", fix)
        is_stable = (
            self.config.torch_stable_abi and bool(torches[0]) and self.share_a_runtime(target, torches)
        )
        if self.config.torch_stable_abi and not is_stable:  # the nightly was listed only to be tested with
            torches = tuple(torch for torch in torches if torch != NIGHTLY)
        if is_stable and torches[1:] and (target.torch_from or self.config.torch_from) == "image":
            cause = "`torch_stable_abi` tests with each torch, but `torch_from: image` gives only one"
            self.add_error(target, "config-value", cause, "list only the image's torch")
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
            lost = self.dropped[first_dropped:]
            reasons = "; ".join(dict.fromkeys(dropped.reason for dropped in lost))
            cause = f"this {accelerator.name} target has no builds: {reasons}"
            place, fix = self.config.place(target.line), "change the target, or remove it"
            # What is known about torch changes, and that must not break a config that loaded before.
            report = warning if any(dropped.is_unpublished for dropped in lost) else error
            self.findings.append(report("config-empty-target", cause, file=place, fix=fix))

    def share_a_runtime(self, target: Target, torches: Sequence[str]) -> bool:
        """Tell whether one wheel can serve these torches. XPU's variant does not say which oneAPI it uses."""
        accelerator, order = self.accelerator(target), sorted(map(torch_order, torches))
        for change in accelerator.runtime_changes:
            if order[0] < torch_order(change) <= order[-1]:
                cause = (
                    f"torch {change} moved to another major version of the {accelerator.name} runtime, "
                    "so this target is built for each torch, despite `torch_stable_abi`"
                )
                fix = f"to build it once, give the target a `torch` list that starts at {change}"
                self.findings.append(
                    note("config-value", cause, file=self.config.place(target.line), fix=fix)
                )
                return False
        return True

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
            self.tests.append(self.maker.device_test(target, variant, tested, wheels))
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
        if reason := next(excluded, "") or self.why_unavailable(target, variant, arch, python):
            self.dropped.append(Dropped(combination, reason))
            return False
        reason = self.why_torch_unavailable(target, variant if only_tests else pinned, arch, python)
        if reason := reason or self.why_image_unfit(target, variant, arch, python):
            reason = f"the wheel is built, but not tested with this torch: {reason}" if only_tests else reason
            self.dropped.append(Dropped(combination, reason, is_unpublished=True))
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
        fix = "run `manywheel catalog update`, or `exclude` what this torch was not built for"
        if variant.torch != NIGHTLY:
            cause = (
                f"the catalog has no torch {variant.torch}, "
                "so it is assumed to exist for every variant and Python"
            )
            self.findings.append(note("config-unknown-torch", cause, file=str(self.config.path), fix=fix))
        elif lack := newest.why_lacking(variant.torch_base, arch, python):
            cause = f"the newest release of torch has {lack}, so the nightly probably has none either"
            self.findings.append(warning("config-unknown-torch", cause, file=str(self.config.path), fix=fix))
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
