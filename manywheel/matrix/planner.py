"""Deciding which combinations are built, which are only tested, and why the rest are dropped."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

from manywheel.catalog import lanes
from manywheel.config import Config, Exclusion, Target
from manywheel.config.model import ON_THE_RUNNER
from manywheel.errors import InputError
from manywheel.findings import Finding, error, has_errors, warning
from manywheel.matrix.model import Combination, DeviceTest, Dropped, Lane, Matrix


def plan(config: Config, catalog: lanes.Catalog | None = None) -> Matrix:
    """Raise InputError if the config cannot give a matrix. Warnings come back in the result."""
    _demand_axes(config)
    return _Planner(config, catalog or lanes.load()).plan()


def _demand_axes(config: Config) -> None:
    required = (
        ("project", config.project, "NAME"),
        ("python", config.pythons, "[3.12, 3.13]"),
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


def _matches(rule: Exclusion, combination: Combination) -> bool:
    # `accelerator: cu130` names a variant, and `accelerator: cuda` all of them.
    return all(
        getattr(combination, axis) in values or (axis == "accelerator" and combination.variant in values)
        for axis, values in rule.axes.items()
    )


class _Planner:
    def __init__(self, config: Config, catalog: lanes.Catalog) -> None:
        self.config = config
        self.catalog = catalog
        self.lanes: dict[tuple[str, str], Lane] = {}
        self.tests: list[DeviceTest] = []
        self.dropped: list[Dropped] = []
        self.findings: list[Finding] = []
        self.claimed: dict[tuple[str, str], Target] = {}
        self.unused_rules = dict(enumerate(config.exclusions))

    def plan(self) -> Matrix:
        # Test-only targets go last, since they need to know which wheels exist.
        for target in sorted(self.config.targets, key=lambda t: bool(self.accelerator(t).tests)):
            self.add(target)
        self.warn_of_idle_settings()
        findings = tuple(dict.fromkeys(self.findings))
        if has_errors(findings):
            raise InputError(*(finding for finding in findings if finding.severity == "error"))
        built = tuple(self.lanes.values())
        return Matrix(self.config.project, built, tuple(self.tests), tuple(self.dropped), findings)

    def accelerator(self, target: Target) -> lanes.Accelerator:
        return self.catalog.accelerators[target.accelerator]

    def refuse(self, target: Target, code: str, cause: str, fix: str) -> None:
        self.findings.append(error(code, cause, file=self.config.place(target.line), fix=fix))

    def add(self, target: Target) -> None:
        accelerator = self.accelerator(target)
        first_dropped = len(self.dropped)
        yielded = False
        for version, arch in product(
            target.versions or [""], target.architectures or [self.catalog.default_arch]
        ):
            point = Combination("", accelerator.name, version, arch, accelerator.label(version))
            pythons = tuple(p for p in self.config.pythons if self.admit(target, replace(point, python=p)))
            if not pythons:
                continue
            yielded = True
            if not self.claim(target, point):
                continue
            if accelerator.tests:
                self.tests.append(self.device_test(target, point, pythons))
            else:
                self.lanes[point.variant, arch] = self.lane(target, point, pythons)
        if not yielded:
            reasons = "; ".join(dict.fromkeys(dropped.reason for dropped in self.dropped[first_dropped:]))
            cause = f"this {accelerator.name} target yields nothing: {reasons}"
            self.refuse(target, "config-empty-target", cause, "change the target, or remove it")

    def admit(self, target: Target, combination: Combination) -> bool:
        matching = {i: rule for i, rule in enumerate(self.config.exclusions) if _matches(rule, combination)}
        for index in matching:
            self.unused_rules.pop(index, None)
        excluded = next((f"excluded on line {rule.line}" for rule in matching.values()), "")
        if reason := excluded or self.obstacle(target, combination):
            self.dropped.append(Dropped(combination, reason))
        return not reason

    def obstacle(self, target: Target, combination: Combination) -> str:
        accelerator, python, arch = self.accelerator(target), combination.python, combination.arch
        if arch not in accelerator.images:
            return f"{accelerator.name} exists only on {' and '.join(accelerator.images)}"
        missing = {**self.catalog.architectures[arch].missing_pythons, **accelerator.missing_pythons}
        if python in missing:
            return missing[python]
        if not target.image and python not in self.catalog.pythons:
            return f"the catalog's images have no Python {python}"
        if accelerator.tests:
            tested = self.lanes.get((accelerator.tests, arch))
            if not tested or python not in tested.pythons:
                return f"it tests the {accelerator.tests} wheel for {arch}, which is not built"
        return ""

    def claim(self, target: Target, point: Combination) -> bool:
        first = self.claimed.setdefault((point.variant, point.arch), target)
        if first is not target:
            harm = (
                "it would run twice"
                if self.accelerator(target).tests
                else "two wheels would share a file name"
            )
            cause = f"the target on line {first.line} already has {point.variant} on {point.arch}, so {harm}"
            self.refuse(target, "config-duplicate-build", cause, "keep it in one of the two targets")
        return first is target

    def image(self, target: Target, point: Combination) -> str:
        if target.image == ON_THE_RUNNER:
            return ""
        pattern = target.image or self.accelerator(target).images[point.arch]
        return pattern.format(arch=point.arch, version=point.version)

    def plat(self, target: Target, arch: str) -> str:
        # The catalog's policy describes the catalog's image, and says nothing of another.
        plat = target.plat or ("auto" if target.image else self.accelerator(target).plat)
        named = next((name for name in self.catalog.architectures if plat.endswith(f"_{name}")), "")
        if named and named != arch:
            fix = f"write `plat: {plat.removesuffix('_' + named)}`, and each lane adds its own architecture"
            self.refuse(target, "config-value", f"plat: {plat} does not fit {arch}", fix)
        return plat if named or plat == "auto" else f"{plat}_{arch}"

    def lane(self, target: Target, point: Combination, pythons: tuple[str, ...]) -> Lane:
        accelerator, arch = self.accelerator(target), self.catalog.architectures[point.arch]
        toolkit = accelerator.toolkits.get(point.version, lanes.Toolkit())
        runner = self.config.runners.get(arch.name, (arch.runner,))
        emulated = arch.emulated and runner == (arch.runner,)
        if arch.preflight_image and target.image == ON_THE_RUNNER:
            cause = f"`image: none` cannot build for {arch.name}: the workflow has no Python to install there"
            self.refuse(target, "config-value", cause, f"give {arch.name} a target of its own, with an image")
        gpus = target.gpus or toolkit.gpus.get(arch.name, ())
        if accelerator.gpu_variable and not gpus:
            cause = (
                f"the catalog has no GPU list for {point.variant}, so {accelerator.gpu_variable} is not set"
            )
            place, fix = self.config.place(target.line), f"add `{accelerator.gpu_key}` to this target"
            self.findings.append(warning("config-no-gpus", cause, file=place, fix=fix))
        return Lane(
            accelerator,
            point.version,
            arch.name,
            pythons,
            image=self.image(target, point),
            runner=runner,
            plat=self.plat(target, arch.name),
            emulated=emulated,
            gpus=gpus,
            ptx=target.ptx or ("auto" if accelerator.has_ptx else ""),
            index=toolkit.index,
        )

    def device_test(self, target: Target, point: Combination, pythons: tuple[str, ...]) -> DeviceTest:
        accelerator = self.accelerator(target)
        return DeviceTest(
            accelerator,
            point.version,
            point.arch,
            pythons,
            image=self.image(target, point),
            runner=self.config.runners.get(accelerator.name, ()),
            wheels=self.lanes[accelerator.tests, point.arch],
        )

    def warn_of_idle_settings(self) -> None:
        def warn(code: str, cause: str, fix: str, place: str = str(self.config.path)) -> None:
            self.findings.append(warning(code, cause, file=place, fix=fix))

        for rule in self.unused_rules.values():
            cause = "this `exclude` rule matches nothing"
            warn("config-unused", cause, "correct it, or remove it", self.config.place(rule.line))
        for python in self.config.pythons:
            if not any(python in lane.pythons for lane in self.lanes.values()):
                fix = f"the catalog has {', '.join(self.catalog.pythons)}; any other needs an `image`"
                warn("config-unused", f"no wheel is built for Python {python}", fix)
        used = {lane.arch for lane in self.lanes.values()} | {test.accelerator.name for test in self.tests}
        for name, labels in self.config.runners.items():
            if name not in used:
                warn(
                    "config-unused",
                    f"nothing runs on the {name} runner",
                    "add a target, or remove the runner",
                )
            for label in labels:
                if label.endswith("-latest"):
                    cause = f"the runner {label} changes without notice"
                    warn("config-floating-runner", cause, "name a version, such as ubuntu-24.04")
