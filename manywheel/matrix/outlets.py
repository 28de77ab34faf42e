"""Say under which names a release's wheels go to PyPI and to the GitHub release of its tag.

These are the outlets besides the project's own index. Whatever the config alone shows to be wrong with them
is reported here, long before an upload that cannot be undone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from packaging.utils import canonicalize_name

from manywheel.catalog import variants
from manywheel.catalog.torch_releases import lookup, released
from manywheel.catalog.variants import LABEL_FIELDS
from manywheel.config import Config
from manywheel.deps.torch import TorchBuild, torch_mismatch
from manywheel.findings import Finding, error, warning
from manywheel.matrix.model import SDIST, Build, Lane, Matrix
from manywheel.wheel.filename import WheelName, name_in_files


def pypi_names(config: Config) -> dict[str, str]:
    """Map each variant that goes to PyPI, or `sdist`, to its normalised name there."""
    chosen = config.publishing.pypi
    names = {chosen: config.project} if isinstance(chosen, str) else chosen
    return {variant: canonicalize_name(name) for variant, name in names.items() if variant}


def pypi_name(config: Config, lane: Lane) -> str:
    """Return the name under which a lane's wheels go to PyPI, or an empty string if they do not."""
    return "" if lane.plat.startswith("linux_") else pypi_names(config).get(lane.variant, "")


def asset_name(template: str, lane: Lane, wheel: WheelName) -> str:
    """Fill in the template of `publish.attach` for a lane's wheel."""
    values = {
        **{field: lane.parts.fill_in(f"{{{field}}}") for field in LABEL_FIELDS},
        "name": name_in_files(wheel.distribution),
        "version": wheel.version.partition("+")[0],
        "label": lane.label,
        "accelerator_major": lane.version.partition(".")[0],
        "python": ".".join(wheel.pythons),
        "abi": ".".join(wheel.abis),
        "platform": ".".join(wheel.platforms),
        "arch": lane.arch,
    }
    return template.format_map(values)


def outlet_findings(config: Config, matrix: Matrix) -> Iterator[Finding]:
    """Report the settings for PyPI and for `attach` that cannot work."""
    refuse, settings = partial(error, "config-value", file=str(config.path)), config.publishing
    names, project = pypi_names(config), canonicalize_name(config.project)
    built = [*dict.fromkeys(lane.variant for lane in matrix.lanes), *[SDIST] * has_sdist(config)]
    for variant in (variant for variant in names if variant not in built):
        fix = "add `sdist: true`" if variant == SDIST else f"name one of: {', '.join(built)}"
        yield refuse(f"pypi: {variant} is not built by any target", fix=fix)
    if names.get(SDIST, project) != project:
        yield refuse(f"pypi: the sdist cannot be renamed to {names[SDIST]}", fix=f"write `sdist: {project}`")
    for key in ("pypi_file_limit", "pypi_project_limit"):
        limits = getattr(settings, key)
        for name in {str(canonicalize_name(n)) for n in limits if not isinstance(limits, str)} - {
            *names.values()
        }:
            yield refuse(f"{key}: nothing goes to PyPI as {name}", fix="use the names that `pypi` gives")
    if bool(settings.pypi_url) != bool(settings.pypi_index):
        yield refuse("`pypi_url` and `pypi_index` go together", fix="set both, or neither for PyPI itself")
    taken: dict[tuple[str, str], Lane] = {}
    for lane in (lane for lane in matrix.lanes if lane.variant in names):
        if not (name := pypi_name(config, lane)):
            cause = f"PyPI refuses the tag {lane.plat}, so {lane.name} will not be uploaded there"
            yield warning("config-publish", cause, file=str(config.path))
        elif (first := taken.setdefault((name, lane.arch), lane)) is not lane:
            cause = f"pypi: {first.name} and {lane.name} would both be {name}, and PyPI has no labels"
            yield refuse(cause, fix=f"give one a name of its own, such as {project}-{lane.parts.base}")
    yield from wrong_torch_on_pypi(config, matrix)
    if isinstance(settings.attach, str):
        yield from _clashing_assets(config, matrix, settings.attach)


def has_sdist(config: Config) -> bool:
    """Tell whether a release can have an sdist, from manywheel's job or from the user's own."""
    return config.sdist or bool(config.workflow_options.other_wheels)


def wrong_torch_on_pypi(config: Config, matrix: Matrix) -> Iterator[Finding]:
    """Warn about each lane that `pip install PROJECT` would put beside a torch that it was not built for.

    A variant under a name of its own is exempt, because whoever chooses it also chooses its torch.
    """
    project = canonicalize_name(config.project)
    uploaded = (lane for lane in matrix.lanes if lane.torch and pypi_name(config, lane) == project)
    for lane in uploaded:
        # A wheel for the stable ABI has no upper bound, so installers put the newest torch beside it.
        torch = released(config.torch_releases)[-1] if lane.stable_torches else lane.torch
        release, variant = lookup(config.torch_releases, torch), replace(lane.parts, torch=torch)
        theirs = release.on_pypi.get(lane.arch, "") if release else ""
        if lane.parts.torch_channel:
            cause = f"{lane.name} needs torch {lane.torch}, which is not on PyPI"
        elif torch_mismatch(variant, TorchBuild(torch, variants.parse(theirs))):
            cause = f"PyPI's torch {torch} is built for {theirs}, so {lane.name} would not import beside it"
        else:
            continue
        own_name = f"pypi: {{{lane.variant}: {project}-{lane.parts.base}}}"
        fix = (
            f"send PyPI a variant that fits its torch, or give this one a name of its own, as in `{own_name}`"
        )
        yield warning("pypi-wrong-torch", cause, file=str(config.path), fix=fix)


def _clashing_assets(config: Config, matrix: Matrix, template: str) -> Iterator[Finding]:
    first_builds: dict[str, Build] = {}
    for build in matrix.builds:
        abi = f"cp{build.python.replace('.', '')}"
        platform = f"linux_{build.lane.arch}"
        wheel = WheelName(config.project, "0", "", (abi.removesuffix("t"),), (abi,), (platform,))
        if (first := first_builds.setdefault(asset_name(template, build.lane, wheel), build)) is not build:
            cause = f"attach: the wheels of {first.name} and {build.name} would get the same name"
            fix = "add a placeholder for what differs, such as {variant}, {abi} or {arch}"
            yield error("config-value", cause, file=str(config.path), fix=fix)
            return
