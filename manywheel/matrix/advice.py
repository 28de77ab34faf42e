"""Warn about a config that gives a valid matrix, but probably not the one that its author meant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from manywheel.catalog import gpus, lanes
from manywheel.catalog.torch_releases import torch_order
from manywheel.config import Config, pins
from manywheel.config.jobs import GENERAL, PUBLISHER
from manywheel.findings import Finding, warning
from manywheel.gpucode.architectures import capability, parse_cuda_archs
from manywheel.matrix.jobs import jobs_of
from manywheel.matrix.model import Group, Lane, Matrix
from manywheel.matrix.selection import matches
from manywheel.options.kinds import did_you_mean

_FIRST_STABLE_TORCH = "2.7"  # the first release with torch/csrc/stable


def warnings_about(matrix: Matrix, config: Config, catalog: lanes.LaneCatalog) -> Iterator[Finding]:
    """Yield every such warning."""
    yield from _unused_settings(matrix, config, catalog)
    for lane in matrix.lanes:
        yield from _lane_warnings(lane, catalog, str(config.path))
    yield from _runner_warnings(config)
    yield from _pin_warnings(config, matrix.lanes)


def _unused_settings(matrix: Matrix, config: Config, catalog: lanes.LaneCatalog) -> Iterator[Finding]:
    """Warn about rules, Pythons, torch versions and runners that have no effect on the matrix."""
    unused = partial(warning, "config-unused", file=str(config.path))
    built = matrix.lanes
    groups: list[Group] = [*built, *matrix.tests]
    kept = [each for group in groups for python in group.pythons for each in group.combinations(python)]
    for key, rules, combinations in (
        ("exclude", config.exclusions, [item.combination for item in matrix.dropped]),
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
    """Warn about an image, a torch or a GPU that does not fit the lane."""
    if lane.stable_torches and torch_order(lane.torch) < torch_order(_FIRST_STABLE_TORCH):
        cause = f"`torch_stable_abi` builds with torch {lane.torch}, which has no stable headers yet"
        yield warning("config-value", cause, file=place, fix=f"list torch {_FIRST_STABLE_TORCH} or later")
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
