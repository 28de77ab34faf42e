"""Compare the files that are checked in one call: those of one release, and those of different projects."""

from __future__ import annotations

import configparser
import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.rules.installing import scripts_of
from manywheel.check.rules.metadata import Siblings, dependency_lines
from manywheel.check.sdist import Sdist
from manywheel.deps.layout import is_test, split_scheme
from manywheel.deps.names import is_gpu_runtime, single_runtime_of
from manywheel.deps.policy import PlatformTag
from manywheel.findings import Finding, error, note, warning
from manywheel.text import first_few
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import Headers
from manywheel.wheel.scan import requirements

_READ_THE_LOG = "read that build's log: an extension that is optional can fail to compile without an error"
_WITHOUT_DYNAMIC = ("", "1.0", "1.1", "1.2", "2.0", "2.1")  # in these, nothing in PKG-INFO is binding


class _Wheel(NamedTuple):
    """What is remembered about a wheel that has been checked."""

    name: WheelName
    project: str
    requires: frozenset[str]
    packages: frozenset[str]  # its outermost modules and regular packages

    def installs_beside(self, other: _Wheel) -> bool:
        """Tell whether one environment can hold both wheels."""
        machines, theirs = machines_of(self.name), machines_of(other.name)
        if self.project == other.project or not ("any" in machines | theirs or machines & theirs):
            return False
        if self.name.cpython and other.name.cpython:
            return self.name.cpython == other.name.cpython
        return not {*self.name.python_versions}.isdisjoint(other.name.python_versions)

    def replaces(self, other: _Wheel) -> bool:
        """Tell whether both are builds of the same packages under two names, such as p-cpu and p-cu130."""
        is_required = self.project in other.requires or other.project in self.requires
        return bool(self.packages) and self.packages == other.packages and not is_required


class Together:
    """Remembers each file, and reports how it conflicts with those that came before it."""

    def __init__(self) -> None:
        self._siblings = Siblings()
        # For each path or soname: what the first wheel of each project and platform has there.
        self._paths: dict[str, dict[object, tuple[_Wheel, object]]] = {}
        self._sonames: dict[str, dict[object, tuple[_Wheel, object]]] = {}
        self._modules: dict[object, tuple[WheelName, frozenset[str]]] = {}
        self._platforms: dict[object, tuple[WheelName, bool]] = {}  # whether it has any extension module
        self._releases: dict[tuple[str, str, bool], tuple[str, Headers]] = {}  # by whether it is the sdist

    def add_wheel(self, wheel: CheckedWheel) -> Iterator[Finding]:
        """Report how a wheel conflicts with the earlier files."""
        identity = wheel.identity
        required = frozenset(canonicalize_name(r.name) for r in requirements(identity.metadata))
        this = _Wheel(identity.name, wheel.project, required, wheel.modules.outermost)
        yield from self._siblings.compare(identity)
        yield from self._compare_with_other_kind(str(identity.name), identity.metadata, is_sdist=False)
        yield from self._compare_paths(wheel, this)
        if wheel.platform:
            yield from self._compare_sonames(wheel, this)
        yield from self._compare_modules(wheel)
        yield from self._compare_platforms(wheel)

    def add_sdist(self, sdist: Sdist) -> Iterator[Finding]:
        """Report how an sdist's metadata differs from that of an earlier wheel of its version."""
        return self._compare_with_other_kind(sdist.path.name, sdist.metadata, is_sdist=True)

    def _compare_paths(self, wheel: CheckedWheel, this: _Wheel) -> Iterator[Finding]:
        contents: dict[str, tuple[str, object]] = {
            _place(name, wheel.project): (name, file.sha256) for name, file in wheel.files.items()
        }
        with contextlib.suppress(configparser.Error):  # another rule reports that
            contents |= {f"scripts/{name}": (f"bin/{name}", target) for name, target in scripts_of(wheel)}
        alternatives: dict[str, None] = {}
        for path, other in _conflicts(self._paths, this, {path: sha for path, (_, sha) in contents.items()}):
            if this.replaces(other):
                alternatives[other.project] = None
                continue
            cause = f"is also in {other.name}, with other content; whichever is installed last overwrites it"
            fix = "ship it in one of them, or move it into each project's own package"
            yield error("path-clash", cause, file=contents[path][0], fix=fix)
        if alternatives:
            cause = (
                f"has the same packages as {first_few(alternatives)}, so users may install only one of them"
            )
            yield note("path-clash", cause, fix="say so in the project's installation instructions")

    def _compare_sonames(self, wheel: CheckedWheel, this: _Wheel) -> Iterator[Finding]:
        libraries = {
            binary.elf.soname: binary
            for binary in wheel.loaded_into_python
            if binary.elf.soname in wheel.graph.library_names
            # These are meant to be shared, and keep their ABI.
            and not (single_runtime_of(binary.file_name) or is_gpu_runtime(binary.name, wheel.rules.catalog))
        }
        # A repair changes a library's bytes, but not its build ID.
        builds = {
            soname: (b.elf.build_id or wheel.files[b.name].sha256, b.elf.needed)
            for soname, b in libraries.items()
        }
        for soname, other in _conflicts(self._sonames, this, builds):
            if not this.replaces(other):
                cause = (
                    f"has the soname {soname}, as does a different library in {other.name}; "
                    "the package that is imported second gets the first one's"
                )
                fix = (
                    "keep it out of the wheel and let `manywheel repair` bundle it, under a name with a hash"
                )
                yield warning("shared-soname", cause, file=libraries[soname].name, fix=fix)

    def _compare_modules(self, wheel: CheckedWheel) -> Iterator[Finding]:
        """Report an extension module that only some Pythons' wheels have, as after an ignored error."""
        name = wheel.identity.name
        if not wheel.is_for_linux or name.platforms == ("any",):
            return
        binaries = wheel.layout.binaries if wheel.platform else ()
        own = frozenset(b.name.partition(".")[0] for b in binaries if b.is_module and not is_test(b.name))
        release = (wheel.project, Version(name.version), name.build, machines_of(name))
        first, theirs = self._modules.setdefault(release, (name, own))
        is_cpython = all(each.pythons[0].startswith("cp") for each in (name, first))
        if is_cpython and own != theirs:
            lacking, holder, modules = (
                (name, first, theirs - own) if theirs - own else (first, name, own - theirs)
            )
            listed = first_few(sorted(module.replace("/", ".") for module in modules))
            cause = f"{lacking} lacks the extension module {listed}, which {holder} has"
            yield warning("wheels-disagree", cause, fix=_READ_THE_LOG)

    def _compare_platforms(self, wheel: CheckedWheel) -> Iterator[Finding]:
        """Report a platform whose wheel has no extension module at all. Single modules may well differ."""
        name, is_compiled = wheel.identity.name, wheel.modules.has_extensions
        if not name.abis[0].startswith(("cp", "abi3")):
            return
        release = (wheel.project, Version(name.version), name.build)
        first, is_first_compiled = self._platforms.setdefault(release, (name, is_compiled))
        if is_compiled != is_first_compiled and machines_of(name) != machines_of(first):
            lacking, holder = (first, name) if is_compiled else (name, first)
            cause = f"{lacking} has no extension module, and {holder} does"
            yield warning("wheels-disagree", cause, fix=_READ_THE_LOG)

    def _compare_with_other_kind(
        self, file_name: str, metadata: Headers, *, is_sdist: bool
    ) -> Iterator[Finding]:
        """Compare the first wheel of a version with its sdist. Repair may add requirements to the wheel."""
        release = canonicalize_name(metadata.first("Name")), _version(metadata)
        if (*release, is_sdist) in self._releases:
            return
        self._releases[(*release, is_sdist)] = file_name, metadata
        if (*release, not is_sdist) not in self._releases:
            return
        (wheel_name, of_wheel), (sdist_name, of_sdist) = (
            self._releases[(*release, kind)] for kind in (False, True)
        )
        dynamic = {field.lower() for field in of_sdist.values("Dynamic")}
        lines = dependency_lines(of_sdist) - dependency_lines(of_wheel)
        binding = sorted(line for line in lines if line.partition(":")[0].lower() not in dynamic)
        if binding and of_sdist.first("Metadata-Version") not in _WITHOUT_DYNAMIC:
            cause = (
                f"{sdist_name} has {first_few(binding)}, and {wheel_name} does not; a lock file takes either"
            )
            fix = "build both from the same commit, or declare the field dynamic"
            yield warning("wheels-disagree", cause, fix=fix)


def _conflicts(
    table: dict[str, dict[object, tuple[_Wheel, object]]], this: _Wheel, contents: Mapping[str, object]
) -> Iterator[tuple[str, _Wheel]]:
    """Record what a wheel has under each key, and yield the keys where a neighbour has something else."""
    kind = (this.project, this.name.pythons, this.name.abis, machines_of(this.name))
    is_neighbour: dict[object, bool] = {}
    for key, content in contents.items():
        holders = table.setdefault(key, {})
        for their_kind, (other, theirs) in holders.items():
            if theirs != content:
                if their_kind not in is_neighbour:
                    is_neighbour[their_kind] = this.installs_beside(other)
                if is_neighbour[their_kind]:
                    yield key, other
                    break
        holders.setdefault(kind, (this, content))


def _place(member: str, project: str) -> str:
    """Return a name for the path that a member is installed at, which is the same for every Python."""
    scheme, path = split_scheme(member)
    folder = {"purelib": "", "platlib": "", "headers": f"headers/{project}"}.get(scheme, scheme)
    return f"{folder}/{path}"


def machines_of(name: WheelName) -> frozenset[str]:
    """Name the kinds of machine that a wheel is for, whatever the version of their system."""
    tags = ((PlatformTag.parse(platform), platform) for platform in name.platforms)
    return frozenset(
        f"{tag.libc or 'glibc'} {tag.architecture}" if tag else re.sub(r"_\d+_\d+", "", platform)
        for tag, platform in tags
    )


def _version(metadata: Headers) -> str:
    return canonicalize_version(metadata.first("Version"))
