"""Settings that are valid, but change nothing or will not stay put."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from manywheel.catalog import gpus, lanes
from manywheel.config import Config
from manywheel.config.jobs import PUBLISHER
from manywheel.device.gpus import capability, parse_cuda_archs
from manywheel.findings import Finding, warning
from manywheel.matrix.model import DeviceTest, Dropped, Group, Lane
from manywheel.matrix.selection import matches


def idle_settings(
    config: Config,
    catalog: lanes.Catalog,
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


def _doubts(lane: Lane, catalog: lanes.Catalog, place: str) -> Iterator[Finding]:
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
