"""The wheel that is being checked, as every rule sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name

from manywheel import limits
from manywheel.check.heuristics import PythonSources
from manywheel.check.modules import Modules
from manywheel.deps.installed import Distribution, distributions_of
from manywheel.deps.layout import Binary, Environment, WheelLayout, is_test, split_scheme
from manywheel.deps.load_simulation import Loads
from manywheel.deps.names import Globs, is_gpu_runtime, looks_bundled
from manywheel.deps.origins import Rules
from manywheel.deps.policy import Platform
from manywheel.deps.providers import RequiredProviders
from manywheel.deps.resolve import Graph, resolve
from manywheel.deps.tags import TagVerdict, best_tag
from manywheel.deps.torch import variant_label
from manywheel.elf.contents import LARGEST_CONSTANTS, constants, sonames_in
from manywheel.elf.image import ByteSource, BytesSource
from manywheel.elf.model import ElfFile
from manywheel.gpucode.model import DeviceCode
from manywheel.wheel.scan import Identity, Inventory
from manywheel.wheel.zip.reader import PLAIN_WINDOW, MemberView, ZipReader

if TYPE_CHECKING:
    from manywheel.options.check import CheckOptions
    from manywheel.options.repair import RepairOptions

_LARGEST_PATH_FILE = 1 << 16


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
    def is_for_linux(self) -> bool:
        """Whether Linux can install the wheel. Of any other, only the metadata and the names are checked."""
        return self.identity.name.is_for("linux")

    @functools.cached_property
    def modules(self) -> Modules:
        """What the wheel puts into site-packages."""
        has_other_sources = bool(self.identity.metadata.first("Requires-Dist") or self.path_files)
        return Modules(self.files, self.identity.dist_info, has_other_sources, self.contains)

    @functools.cached_property
    def environment(self) -> Environment:
        """The folders that the wheel is installed into."""
        return Environment(self.identity.name)

    @functools.cached_property
    def sources(self) -> PythonSources:
        """The wheel's Python code, which is read only if a rule asks about it."""
        return PythonSources(self.source_sizes, self.stream, self.environment)

    @property
    def source_sizes(self) -> dict[str, int]:
        """The size of each file of Python code."""
        sizes = {name: file.size for name, file in self.files.items() if name.endswith(".py")}
        return sizes | {name: self.files[name].size for name in self.path_files}

    @functools.cached_property
    def path_files(self) -> list[str]:
        """The .pth files that Python reads when it starts. torch's checkpoints have that suffix too."""
        named = (name for name in self.files if name.endswith(".pth") and "/" not in split_scheme(name)[1])
        return [name for name in named if self.files[name].size <= _LARGEST_PATH_FILE]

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

    @functools.cached_property
    def own_binaries(self) -> list[Binary]:
        """The wheel's binaries, apart from the libraries of GPU vendors."""
        return [b for b in self.layout.binaries if not is_gpu_runtime(b.name, self.options.catalog)]

    @functools.cached_property
    def loaded_into_python(self) -> list[Binary]:
        """The wheel's extension modules outside its tests, and those of its libraries that they link."""
        modules = [binary for binary in self.layout.binaries if binary.is_module and binary.is_entry_point]
        loaded = self.graph.closure(modules)
        return [binary for binary in self.layout.binaries if binary in loaded]

    @functools.cached_property
    def opened_libraries(self) -> dict[Binary, set[str]]:
        """The sonames among the strings of each of the project's own libraries that calls dlopen."""
        callers = (b for b in self.own_binaries if b.elf.opens_libraries and not b.elf.is_program)
        own = (b for b in callers if not (looks_bundled(b.name) or is_test(b.name)))
        return {b: sonames_in(self.constants_of(b)) for b in own}

    def read(self, member: str) -> bytes:
        """Return the whole of a small file, such as one in .dist-info."""
        limits.enforce("metadata-size", self.files[member].size, member)
        return b"".join(self.stream(member))

    def source_of(self, binary: Binary) -> ByteSource:
        """Return a way to read any part of a binary. In a wheel on disk, only that part is inflated."""
        if self.archive is None:
            return BytesSource(b"".join(self.stream(binary.name)))
        file = self.archive.inventory.files[binary.name]
        return MemberView(self.archive.reader, file.member, PLAIN_WINDOW, file.checkpoints)

    def constants_of(self, binary: Binary) -> bytes:
        """Return the strings and other constants of a binary, unless they are too large to search."""
        if self.archive is None and self.files[binary.name].size > 4 * LARGEST_CONSTANTS:
            return b""
        return constants(self.source_of(binary), binary.elf)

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
