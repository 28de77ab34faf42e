"""The wheel that is being checked, as every rule sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name

from manywheel.check.heuristics import PythonSources
from manywheel.deps.installed import Distribution, distributions_of
from manywheel.deps.layout import Environment, WheelLayout
from manywheel.deps.load_simulation import Loads
from manywheel.deps.names import Globs
from manywheel.deps.origins import Rules
from manywheel.deps.policy import Platform
from manywheel.deps.providers import RequiredProviders
from manywheel.deps.resolve import Graph, resolve
from manywheel.deps.tags import TagVerdict, best_tag
from manywheel.deps.torch import variant_label
from manywheel.elf.model import ElfFile
from manywheel.gpucode.model import DeviceCode
from manywheel.wheel.scan import Identity, Inventory
from manywheel.wheel.zip.reader import ZipReader

if TYPE_CHECKING:
    from manywheel.options.check import CheckOptions
    from manywheel.options.repair import RepairOptions


class CheckedFile(NamedTuple):
    """What the rules know about one file of the wheel."""

    size: int
    mode: int
    elf: ElfFile | None = None
    device_code: DeviceCode | None = None
    sha256: bytes = b""  # empty for a file that a repair has not written yet


class Archive(NamedTuple):
    """The wheel as a ZIP file on disk, and what a scan of it found."""

    reader: ZipReader
    inventory: Inventory


@dataclass(frozen=True)
class CheckedWheel:
    """A wheel on disk, or the wheel that a repair is about to write.

    `rules`, `layout`, `providers`, `graph`, `loads` and `tag` describe its binaries, so they can be used only
    if `platform` is set.
    """

    identity: Identity
    files: Mapping[str, CheckedFile]
    stream: Callable[[str], Iterable[bytes]]  # yields the content of a file, given its name
    platform: Platform | None  # None if there is no binary
    options: CheckOptions | RepairOptions
    archive: Archive | None = None  # None for a wheel that is not written yet
    installed: Mapping[str, Distribution] | None = None  # by default, the environment of `options.python`

    @property
    def project(self) -> str:
        """The project's name in canonical form."""
        return canonicalize_name(self.identity.name.distribution)

    @property
    def label(self) -> str:
        """The label that tells the wheel's variant, such as `cu130`. With `--build`, it is the build's."""
        return variant_label(self.identity.name.label, self.options.variant)

    @functools.cached_property
    def environment(self) -> Environment:
        """The folders that the wheel is installed into."""
        return Environment(self.identity.name)

    @functools.cached_property
    def sources(self) -> PythonSources:
        """The wheel's Python code, which is read only if a rule asks about it."""
        sizes = {name: file.size for name, file in self.files.items() if name.endswith((".py", ".pth"))}
        return PythonSources(sizes, self.stream, self.environment)

    @functools.cached_property
    def device_code(self) -> dict[str, DeviceCode]:
        """The GPU code of each file that has any."""
        return {name: file.device_code for name, file in self.files.items() if file.device_code}

    @functools.cached_property
    def rules(self) -> Rules:
        """What the wheel may expect of users' machines, given its tags and the options."""
        assert self.platform
        options, policy = self.options, self.platform.policy_for_tags(self.identity.name.platforms)
        excluded = Globs("--exclude", options.exclude)
        return Rules(self.platform, policy, options.catalog, excluded, not options.disable_isa_ext_check)

    @functools.cached_property
    def layout(self) -> WheelLayout:
        """The wheel's files as the loader will see them."""
        members = ((name, file.elf) for name, file in self.files.items())
        return WheelLayout(self.environment, members, self.rules.platform)

    @functools.cached_property
    def providers(self) -> RequiredProviders:
        """The distributions that the wheel requires, which may supply libraries that it does not contain."""
        return RequiredProviders(
            self.identity, self.layout, self.rules, self._installed_here, self.options.variant
        )

    @functools.cached_property
    def graph(self) -> Graph:
        """Where each library comes from on a user's machine."""
        return resolve(self.layout, self.rules, self.providers)

    @functools.cached_property
    def loads(self) -> Loads:
        """What happens when each binary is loaded."""

        def is_preloaded(name: str) -> bool:
            return self.sources.preloads(name)

        return Loads(self.project, self.layout, self.graph, self.rules, self.providers, is_preloaded)

    @functools.cached_property
    def tag(self) -> TagVerdict:
        """The oldest platform tag that the wheel satisfies."""
        return best_tag(self.graph, self.rules)

    def contains(self, member: str, word: str) -> bool:
        """Tell whether a word occurs in a file, which may be too large to hold in memory."""
        wanted, tail = word.encode(errors="replace"), b""
        for window in self.stream(member):
            if wanted in (text := tail + window):
                return True
            tail = text[-len(wanted) :]
        return False

    def _installed_here(self) -> Mapping[str, Distribution]:
        if self.installed is not None:
            return self.installed
        return distributions_of(self.options.python, self.options.variables)
