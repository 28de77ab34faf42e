"""`manywheel catalog update`: record which builds of torch exist, and show how that changes the matrix."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from manywheel import config as configs
from manywheel import matrix
from manywheel.catalog import runtimes
from manywheel.catalog.torch_releases import TorchReleases, released
from manywheel.catalog.variants import TORCH
from manywheel.config import Config, catalog_file
from manywheel.environments.venv import pip_settings
from manywheel.errors import InputError
from manywheel.findings import Finding, note
from manywheel.http import Client
from manywheel.matrix.outlets import outlet_findings
from manywheel.options.build import CatalogOptions
from manywheel.progress import Progress
from manywheel.release.simple_index import pypi_address
from manywheel.release.torch_index import TorchIndexes, learn
from manywheel.text import write_whole


class CatalogUpdate(NamedTuple):
    """What an update has learned, and what that does to the config's builds."""

    path: Path
    releases: TorchReleases
    is_changed: bool
    new_releases: list[str]
    added: list[str]  # the names of builds
    dropped: dict[str, str]  # the name of each build that is lost, and why
    findings: list[Finding]


def update(config_path: Path, options: CatalogOptions, progress: Progress) -> CatalogUpdate:
    """Read the indexes and write the catalog file. Nothing is written unless every answer was whole."""
    path = catalog_file.path_for(config_path)
    recorded = catalog_file.load(path)
    # The config may name a toolkit that only this update will make known.
    catalog = runtimes.load(additions := configs.runtime_additions(config_path))
    pypi = options.pypi_index or pip_settings().get("index-url") or pypi_address()
    with contextlib.closing(Client()) as client:
        indexes = TorchIndexes(client, catalog, progress)
        releases = learn(indexes, recorded, pypi, pypi_only=options.pypi_only, is_mirror=TORCH in additions)
    before, _ = _planned(config_path, recorded)
    after, findings = _planned(config_path, releases)
    text = catalog_file.dumps(releases)
    is_changed = not path.exists() or text != catalog_file.dumps(recorded)
    if is_changed and not options.dry_run:
        write_whole({path: text})
    old, new = _names(before), _names(after)
    reasons = {item.combination.name: item.reason for item in after.dropped} if after else {}
    other_reason = "its torch is no longer among the newest" if after else "the config has an error now"
    known = replace(Config(config_path), learned=recorded).torch_releases
    new_releases = [series for series in released(releases) if series not in known]
    for series in new_releases if options.pypi_only else ():
        cause = f"torch {series} is assumed to have PyPI's variant, and those of the release before it"
        fix = "update without --pypi-only, on a machine that reaches PyTorch's index"
        findings.append(note("config-unknown-torch", cause, file=str(path), fix=fix))
    return CatalogUpdate(
        path,
        releases,
        is_changed,
        new_releases,
        [name for name in new if name not in old],
        {name: reasons.get(name, other_reason) for name in old if name not in new},
        findings,
    )


def _planned(config_path: Path, learned: TorchReleases) -> tuple[matrix.Matrix | None, list[Finding]]:
    """Plan the matrix with this knowledge. What is wrong with the config does not stop an update."""
    try:
        config = configs.load(config_path, learned)
        planned = matrix.plan(config) if config.targets else None
    except InputError as problem:
        return None, [replace(finding, severity="warning") for finding in problem.findings]
    findings = [*planned.findings, *outlet_findings(config, planned)] if planned else []
    return planned, [replace(f, severity="warning") if f.severity == "error" else f for f in findings]


def _names(planned: matrix.Matrix | None) -> dict[str, None]:
    """Name each build. One for torch's stable ABI is named again for each further torch."""
    names: list[str] = []
    for build in planned.builds if planned else ():
        tested = build.lane.torches_for(build.python)[1:]
        names += [build.name, *(f"{build.name}, tested with torch {torch}" for torch in tested)]
    return dict.fromkeys(names)
