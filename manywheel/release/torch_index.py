"""Learn from PyTorch's index and from PyPI which builds of torch exist, for `manywheel catalog update`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.version import Version

from manywheel.catalog import lanes, variants
from manywheel.catalog.runtimes import Catalog
from manywheel.catalog.torch_releases import TorchRelease, TorchReleases, released
from manywheel.catalog.variants import NIGHTLY, TORCH, series
from manywheel.deps.torch import distributions_in
from manywheel.errors import FaultError, InputError
from manywheel.http import Client
from manywheel.matrix.model import python_order
from manywheel.progress import SILENT, Progress
from manywheel.release.index.summary import natural_order
from manywheel.release.simple_index import FileLink, read_metadata, read_project
from manywheel.text import first_few, without_credentials
from manywheel.versions import applies
from manywheel.wheel.filename import WheelName
from manywheel.wheel.scan import requirements

_OLDEST = Version("2.1")
_STILL_BUILT = timedelta(days=14)  # the nightly channel keeps a variant's files long after it has ended


class _Wheel(NamedTuple):
    """One of torch's wheels for Linux."""

    version: Version
    variant: str  # empty if neither its label nor its folder names one, as on PyPI
    arch: str
    python: str
    link: FileLink


class TorchIndexes:
    """Reads the indexes. Every method raises FaultError unless it got a whole answer."""

    def __init__(self, client: Client, catalog: Catalog, progress: Progress = SILENT) -> None:
        self._client, self._catalog, self._progress = client, catalog, progress

    def own_builds(self) -> dict[str, TorchRelease]:
        """Read the three channels of PyTorch's own index, or of the mirror that the config names."""
        by_key: dict[str, list[_Wheel]] = defaultdict(list)
        for wheel in self._channel(""):
            if not wheel.version.is_prerelease:
                by_key[series(wheel.version.public)].append(wheel)
        if not by_key:
            raise _incomplete(self._address("", "").rstrip("/"), "lists no wheel of torch for Linux")
        newest = Version(released(by_key)[-1])
        for wheel in self._channel("test"):  # a candidate has the version of its release
            if not wheel.version.is_devrelease and wheel.version.release[:2] > newest.release:
                by_key[f"{series(wheel.version.base_version)}rc"].append(wheel)
        if nightlies := _recent(self._channel(NIGHTLY)):
            by_key[NIGHTLY] = nightlies
        return {key: _release_of(wheels) for key, wheels in by_key.items()}

    def with_pypi(self, releases: TorchReleases, index: str) -> dict[str, TorchRelease]:
        """Add what PyPI has. A release that is not among `releases` gets the variants of the one before."""
        self._progress.stage("reading PyPI")
        on_pypi: dict[str, list[_Wheel]] = defaultdict(list)
        links = read_project(self._client, index, TORCH).links
        listed = {series(w.version.public) for w in _wheels(link._replace(is_yanked=False) for link in links)}
        for wheel in _wheels(links):
            if not (wheel.version.is_prerelease or wheel.version.local):
                on_pypi[series(wheel.version.public)].append(wheel)
        if not on_pypi:
            raise _incomplete(index, "lists no wheel of torch for Linux")
        if lost := [key for key in releases if releases[key].on_pypi and key not in listed]:
            raise _incomplete(index, f"no longer lists torch {first_few(lost)}")
        result = dict(releases)
        # Reading requirements takes a download, and only the newest release can have got a patch since.
        settled = released(key for key in releases if releases[key].brings)[:-1]
        for key in released(on_pypi):
            wheels = on_pypi[key]
            release = releases.get(key) or TorchRelease((), (), {})
            if key not in settled:
                # PyPI may lack some of the Pythons that PyTorch's own index has.
                pythons = {*release.pythons, *(() if release.lanes else (wheel.python for wheel in wheels))}
                result[key] = replace(release, pythons=tuple(sorted(pythons, key=_python_order)))
                self._progress.stage(f"reading the requirements of torch {key}")
                result[key] = self._with_requirements(result[key], wheels)
            if not release.variants and (position := released(result).index(key)):
                assumed = {*result[released(result)[position - 1]].variants, *result[key].on_pypi.values()}
                result[key] = replace(result[key], variants=tuple(sorted(assumed, key=natural_order)))
        return result

    def _with_requirements(self, release: TorchRelease, wheels: Sequence[_Wheel]) -> TorchRelease:
        on_pypi, brings = {}, release.brings
        newest = {wheel.arch: wheel for wheel in sorted(wheels, key=lambda wheel: wheel.version)}
        for arch, wheel in sorted(newest.items(), reverse=True):
            if not (metadata := read_metadata(self._client, wheel.link)).first("Version"):
                raise FaultError.of("index-page", f"the index gives no metadata for {wheel.link.name}")
            listed = requirements(metadata)
            required = [each for each in listed if applies(each, arch, wheel.python)]
            on_pypi[arch] = self._variant_requiring(required)
            if arch == lanes.load().default_arch:
                runtimes = (r for r in self._catalog.runtimes.values() if r.version_in(on_pypi[arch]))
                brings = tuple(sorted({name for r in runtimes for name in distributions_in(r, required)}))
        return replace(release, on_pypi=on_pypi, brings=brings)

    def _variant_requiring(self, required: Iterable[Requirement]) -> str:
        """Tell a torch's variant from its pin on CUDA's runtime. PyPI's files have no label to say it."""
        for requirement in required:
            pinned = re.match(r"==(\d+\.\d+)", str(requirement.specifier))
            if pinned and re.fullmatch(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?", requirement.name):
                return variants.accelerators()["cuda"].label(pinned[1])
        return "cpu"

    def _channel(self, channel: str) -> list[_Wheel]:
        """List a channel's wheels. PyTorch has one page for all variants, and a mirror may lack it."""
        self._progress.stage(f"reading the {channel or 'release'} channel of torch's index")
        accelerators = (each for each in variants.accelerators().values() if not each.tests)
        labels = [each.label(version) for each in accelerators for version in each.toolkits]
        for folders in ([""], labels):
            addresses = dict.fromkeys(self._address(channel, folder) for folder in folders)
            links = (
                link for address in addresses for link in read_project(self._client, address, TORCH).links
            )
            if wheels := [wheel for wheel in _wheels(links) if wheel.variant]:
                return wheels
        return []

    def _address(self, channel: str, variant: str) -> str:
        pattern = self._catalog.runtimes[TORCH].distributions[TORCH].index
        return pattern.replace("{variant}", "/".join(filter(None, (channel, variant))))


def learn(
    indexes: TorchIndexes, recorded: TorchReleases, pypi: str, *, pypi_only: bool, is_mirror: bool
) -> dict[str, TorchRelease]:
    """Return what the indexes say now. `recorded` is what an earlier update found.

    With `pypi_only`, the variants stay as they were known. A mirror need not have every release.
    """
    known = {**lanes.load().torch_releases, **recorded}
    if pypi_only:
        return indexes.with_pypi(known, pypi)
    found = indexes.own_builds()
    # PyTorch never withdraws a release's files, so an answer that lacks some has been cut short.
    for key in released(recorded if is_mirror else known):
        lanes_before = recorded[key].lanes if key in recorded else {}
        if key not in found and (lanes_before or not is_mirror):
            raise _incomplete("torch's index", f"no longer lists torch {key}")
        on_pypi = () if is_mirror else known[key].on_pypi.values()
        if lacking := sorted({*on_pypi} - {*found[key].variants}) if on_pypi else ():
            raise _incomplete("torch's index", f"lacks torch {key} for {lacking[0]}, which is on PyPI")
        for lane, pythons in lanes_before.items():
            if lost := sorted({*pythons} - {*found[key].lanes.get(lane, ())}):
                raise _incomplete(
                    "torch's index", f"no longer lists torch {key} for {lane} and Python {lost[0]}"
                )
    if NIGHTLY not in found and (NIGHTLY in recorded or not is_mirror):
        raise _incomplete("torch's index", "lists no nightly")
    for key in found.keys() & known.keys():
        found[key] = replace(found[key], on_pypi=known[key].on_pypi, brings=known[key].brings)
    result = indexes.with_pypi(found, pypi)
    if not is_mirror and (only_there := sorted(result.keys() - found.keys())):
        raise _incomplete("torch's index", f"lacks torch {first_few(only_there)}, which is on PyPI")
    return {key: result[key] for key in found}


def _wheels(links: Iterable[FileLink]) -> Iterator[_Wheel]:
    architectures = lanes.load().architectures
    for link in (link for link in links if not link.is_yanked):
        try:
            name = WheelName.parse(link.name)
        except InputError:
            continue
        version, folder = Version(name.version), PurePosixPath(urlsplit(link.url).path).parent.name
        arch = next((each for each in architectures if name.platforms[0].endswith(f"_{each}")), "")
        if name.is_for("linux") and arch and name.cpython and version.release >= _OLDEST.release:
            label = version.local or folder
            variant = variants.parse(label)
            # A label such as cpu.cxx11.abi is a build that nobody gets by the variant's name.
            is_plain = variant and re.fullmatch(rf"{re.escape(variant.base)}(\.\d+)?", label)
            yield _Wheel(version, variant.base if variant and is_plain else "", arch, name.cpython, link)


def _recent(nightlies: Sequence[_Wheel]) -> list[_Wheel]:
    """Keep the nightlies that are from the last days, as their versions tell."""
    days = {}
    for wheel in nightlies:
        if re.fullmatch(r"20\d\d(0[1-9]|1[0-2])[0-3]\d", day := str(wheel.version.dev)):
            days[wheel] = datetime(int(day[:4]), int(day[4:6]), 1) + timedelta(days=int(day[6:]))
    last = max(days.values(), default=datetime.min)
    return [wheel for wheel, day in days.items() if last - day < _STILL_BUILT]


def _release_of(wheels: Sequence[_Wheel]) -> TorchRelease:
    by_lane: dict[str, set[str]] = defaultdict(set)
    for wheel in wheels:
        by_lane[f"{wheel.variant}-{wheel.arch}"].add(wheel.python)
    return TorchRelease(
        tuple(sorted({wheel.variant for wheel in wheels}, key=natural_order)),
        tuple(sorted({wheel.python for wheel in wheels}, key=_python_order)),
        on_pypi={},
        lanes={
            lane: tuple(sorted(by_lane[lane], key=_python_order))
            for lane in sorted(by_lane, key=natural_order)
        },
    )


def _python_order(python: str) -> tuple[int, bool]:
    """Sort a free-threaded Python right after its twin, as the catalog does."""
    return python_order(python)[::-1]


def _incomplete(index: str, cause: str) -> FaultError:
    fix = "try again later; if those files are gone for good, delete the catalog file first"
    return FaultError.of("index-incomplete", f"{without_credentials(index)} {cause}", fix=fix)
