"""Deciding which combinations are built, which are only tested, and why the rest are dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from manywheel.catalog import gpus, lanes
from manywheel.catalog.variants import TORCH, Variant, series
from manywheel.config import Config, Target
from manywheel.config.jobs import PUBLISHER
from manywheel.errors import InputError
from manywheel.findings import Finding, error, has_errors, note, warning
from manywheel.gpucode.architectures import capability, parse_cuda_archs
from manywheel.matrix.lanes import LaneMaker
from manywheel.matrix.model import Combination, DeviceTest, Dropped, Group, Lane, Matrix
from manywheel.matrix.selection import matches


def idle_settings(
    config: Config,
    catalog: lanes.LaneCatalog,
    built: Sequence[Lane],
    tests: Sequence[DeviceTest],
    dropped: Sequence[Dropped],
) -> Iterator[Finding]:
    unused = partial(warning, "config-unused", file=str(config.path))
    groups: list[Group] = [*built, *tests]
    kept = [group.combination(python) for group in groups for python in group.pythons]
    for key, rules, points in (
        ("exclude", config.exclusions, [item.combination for item in dropped]),
        ("pull_request", config.pull_request or (), kept),
    ):
        for rule in rules:
            if not any(matches(rule, point) for point in points):
                place = config.place(rule.line)
                yield unused(f"this `{key}` rule matches nothing", file=place, fix="correct it, or remove it")
    for python in config.pythons:
        if not any(python in lane.pythons for lane in built):
            fix = f"the catalog has {', '.join(catalog.pythons)}; any other needs an `image`"
            yield unused(f"no wheel is built for Python {python}", fix=fix)
    for torch in config.torches:
        if not any(lane.torch == torch for lane in built):
            yield unused(f"no wheel is built for torch {torch}", fix="see the dropped combinations")
    used = {lane.arch for lane in built} | {catalog.device_runner_key(g.accelerator, g.arch) for g in groups}
    for name in sorted(config.runners.keys() - used - ({PUBLISHER} if config.publish else set())):
        yield unused(f"nothing runs on the {name} runner", fix="add a target, or remove the runner")
    for lane in built:
        yield from _doubts(lane, catalog, str(config.path))
    runners = [*config.runners.values(), *(target.runner + target.test_runner for target in config.targets)]
    for label in (label for labels in runners for label in labels if label.endswith("-latest")):
        cause, fix = f"the runner {label} changes without notice", "name a version, such as ubuntu-24.04"
        yield warning("config-floating-runner", cause, file=str(config.path), fix=fix)


def _doubts(lane: Lane, catalog: lanes.LaneCatalog, place: str) -> Iterator[Finding]:
    named = [arch for arch in catalog.architectures if arch in lane.image]
    if named and lane.arch not in named:
        cause = f"the image {lane.image} seems to be for {named[0]}, and builds {lane.name}"
        yield warning("config-value", cause, file=place, fix="write {arch} in its name")
    if lane.accelerator.has_ptx and lane.version in lane.accelerator.toolkits:
        # Boards that share no toolkit with servers are not listed, but the compiler still knows them.
        known = [
            arch.gpu
            for cpu in ("x86_64", "aarch64")
            for arch in parse_cuda_archs(gpus.cuda_gpus(lane.version, cpu))
        ]
        for arch in parse_cuda_archs(lane.gpus):
            if not min(known) <= arch.gpu <= max(known):
                cause = f"CUDA {lane.version} cannot compile for {capability(arch.gpu)}"
                yield warning("config-value", cause, file=place, fix="give that version a target of its own")


def plan(config: Config, catalog: lanes.LaneCatalog | None = None) -> Matrix:
    """Raise InputError if the config cannot give a matrix. Warnings come back in the result."""
    _demand_axes(config)
    return _MatrixPlanner(config, catalog or lanes.load()).plan()


def _demand_axes(config: Config) -> None:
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
    def __init__(self, config: Config, catalog: lanes.LaneCatalog) -> None:
        self.config = config
        self.catalog = catalog
        self.lanes: dict[tuple[str, str], Lane] = {}
        self.tests: list[DeviceTest] = []
        self.dropped: list[Dropped] = []
        self.findings: list[Finding] = []
        self.claimed: dict[tuple[str, str], Target] = {}
        self.maker = LaneMaker(config, catalog, self.findings)

    def plan(self) -> Matrix:
        # Test-only targets go last, since they need to know which wheels exist.
        for target in sorted(self.config.targets, key=lambda t: bool(self.accelerator(t).tests)):
            self.add(target)
        if has_errors(self.findings):
            raise InputError(*dict.fromkeys(f for f in self.findings if f.severity == "error"))
        built, tests, dropped = tuple(self.lanes.values()), tuple(self.tests), tuple(self.dropped)
        self.findings += idle_settings(self.config, self.catalog, built, tests, dropped)
        return Matrix(self.config.project, built, tests, dropped, tuple(dict.fromkeys(self.findings)))

    def accelerator(self, target: Target) -> lanes.Accelerator:
        return self.catalog.accelerators[target.accelerator]

    def refuse(self, target: Target, code: str, cause: str, fix: str) -> None:
        self.findings.append(error(code, cause, file=self.config.place(target.line), fix=fix))

    def add(self, target: Target) -> None:
        accelerator = self.accelerator(target)
        first_dropped = len(self.dropped)
        yielded = False
        for version, torch, arch in product(
            target.versions or [""],
            target.torches or self.config.torches or [""],
            target.architectures or [self.catalog.default_arch],
        ):
            variant = Variant(accelerator, version, torch)
            wanted = target.pythons or self.config.pythons
            pythons = tuple(python for python in wanted if self.admit(target, variant, arch, python))
            yielded = yielded or bool(pythons)
            if not pythons or not self.claim(target, variant, arch):
                continue
            if tested := self.tested_lane(variant, arch):
                self.tests.append(self.maker.device_test(target, variant, pythons, tested))
            else:
                self.lanes[variant.label, arch] = self.maker.lane(target, variant, arch, pythons)
        if not yielded:
            reasons = "; ".join(dict.fromkeys(dropped.reason for dropped in self.dropped[first_dropped:]))
            cause = f"this {accelerator.name} target yields nothing: {reasons}"
            self.refuse(target, "config-empty-target", cause, "change the target, or remove it")

    def admit(self, target: Target, variant: Variant, arch: str, python: str) -> bool:
        name = variant.accelerator.name
        point = Combination(python, name, variant.version, arch, variant.label, variant.torch)
        excluded = (
            f"excluded on line {rule.line}" for rule in self.config.exclusions if matches(rule, point)
        )
        reason = next(excluded, "") or self.obstacle(target, variant, arch, python)
        if reason := reason or self.torch_obstacle(variant, python):
            self.dropped.append(Dropped(point, reason))
        return not reason

    def obstacle(self, target: Target, variant: Variant, arch: str, python: str) -> str:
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
            return f"it tests the {accelerator.tests} wheel for {arch}, which is not built"
        return ""

    def torch_obstacle(self, variant: Variant, python: str) -> str:
        # The catalog knows PyTorch's own index, and nothing of one that the config names.
        if not variant.torch or variant.accelerator.tests or TORCH in self.config.runtimes:
            return ""
        release = self.catalog.torch.get(series(variant.torch))
        if release is None:
            cause = f"the catalog has no torch {variant.torch}, so each of its builds is taken to exist"
            fix = "`exclude` those that do not"
            self.findings.append(note("config-unknown-torch", cause, file=str(self.config.path), fix=fix))
        elif variant.base not in release.variants:
            return f"torch {variant.torch} has no {variant.base} build"
        elif python in self.catalog.pythons and python not in release.pythons:
            return f"torch {variant.torch} has no build for Python {python}"
        return ""

    def tested_lane(self, variant: Variant, arch: str) -> Lane | None:
        tested = self.catalog.accelerators.get(variant.accelerator.tests)
        return self.lanes.get((Variant(tested, "", variant.torch).label, arch)) if tested else None

    def claim(self, target: Target, variant: Variant, arch: str) -> bool:
        if first := self.claimed.get((variant.label, arch)):
            harm = "it would run twice" if variant.accelerator.tests else "two wheels would share a file name"
            cause = f"the target on line {first.line} already has {variant.label} on {arch}, so {harm}"
            self.refuse(target, "config-duplicate-build", cause, "keep one of the two")
            return False
        self.claimed[variant.label, arch] = target
        return True
