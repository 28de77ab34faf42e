"""Write the commands and the files that install one variant of a project from an index.

The landing page, `manywheel pick` and a wheel's own advice at import all take them from here.
"""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass

from packaging.requirements import Requirement

from manywheel.catalog import variants
from manywheel.catalog.variants import NIGHTLY, TORCH
from manywheel.release.index.manifest import TEST, InstallSources, Place, version_of

INSTALLERS = {"pip": "pip install", "uv": "uv pip install"}


@dataclass(frozen=True)
class InstallCommands:
    """One version of one variant, and where it and its requirements come from.

    The version is pinned exactly, with its label. Installers take the highest version from all of their
    indexes together, and only the label tells our wheel from one of the same name elsewhere. A pin also
    allows a pre-release without --pre, which would allow pre-releases of every dependency too.
    """

    base_url: str
    place: Place  # the folder to install from, which may be the one for every torch
    version: str
    sources: InstallSources
    torch: tuple[str, ...]  # the requirements that keep an installer from moving to another torch
    extras: tuple[str, ...] = ()

    def commands(self, installer: str, *, replace_torch: bool = False, start: str = "") -> list[str]:
        """Return the commands to run in order. `start` replaces words such as `pip install`.

        An installed torch is left alone if it has the right version, unless `replace_torch` is set.
        """
        steps = []
        if replace_torch and self.sources.torch:
            # A CPU wheel works with any build of torch, so an installed torch can stay.
            force = ["--force-reinstall"] * (variants.accelerator_name(self.place.variant) != "cpu")
            steps.append([*self.torch, "--no-deps", *force, "--index-url", self.sources.torch_index])
        # Candidates share a version, so an installer would keep the installed one. Without a label, it might
        # also keep another variant, or take a wheel of the same name from the default index.
        if self.place.channel == TEST or not version_of(self.version).local:
            steps.append([self._pin, "--no-deps", "--force-reinstall", "--index-url", self.own_index])
        extras = [word for index in self._indexes for word in ("--extra-index-url", index)]
        # Otherwise uv stops at the first index that has the project, or that answers 403 as S3 does.
        strategy = ["--index-strategy", "unsafe-best-match"] if installer == "uv" else []
        steps.append([self._pin, *self.torch, *extras, *strategy])
        return [f"{start or INSTALLERS[installer]} {shlex.join(step)}" for step in steps]

    def requirements_txt(self) -> str:
        """Return a requirements file for pip."""
        return "\n".join([*(f"--extra-index-url {index}" for index in self._indexes), self._pin, *self.torch])

    def pyproject_toml(self) -> str:
        """Return a whole pyproject.toml for `uv sync`. Our index is asked for this project alone."""
        project, others = self.place.project, self._indexes[1:]
        names = {
            url: TORCH if url == self.sources.torch_index else f"runtime-{n}" for n, url in enumerate(others)
        }
        lines = ["[project]", 'name = "my-project"', 'version = "0.1.0"']
        lines += [f"dependencies = {json.dumps([self._pin, *self.torch])}"]
        if others:  # so that the default index still serves a dependency of which these have an old copy
            lines += ["", "[tool.uv]", 'index-strategy = "unsafe-best-match"']
        lines += ["", "[tool.uv.sources]", f'{project} = {{ index = "{project}-wheels" }}']
        lines += [f'{TORCH} = {{ index = "{TORCH}" }}'] if TORCH in names.values() else []
        for url, name in {self.own_index: f"{project}-wheels", **names}.items():
            lines += [
                "",
                "[[tool.uv.index]]",
                f'name = "{name}"',
                f"url = {json.dumps(url, ensure_ascii=False)}",
            ]
            lines += ["explicit = true"] * (url == self.own_index)
        return "\n".join(lines)

    @property
    def own_index(self) -> str:
        """The address that installers get the project from."""
        return f"{self.base_url}/{self.place.root}"

    @property
    def _pin(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.place.project}{extras}=={self.version}"

    @property
    def _indexes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.own_index, *self.sources.indexes)))


def torch_pin(variant: str, sources: InstallSources) -> tuple[str, ...]:
    """Return the torch to name beside a variant's wheel: that of the variant, or else what it requires."""
    series = variants.torch_series(variant)
    is_prerelease = any(Requirement(text).specifier.prereleases for text in sources.torch)
    return sources.torch if series in ("", NIGHTLY) or is_prerelease else (f"{TORCH}=={series}.*",)
