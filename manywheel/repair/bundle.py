"""Bundle this machine's libraries: choose the folder and the file name that each one gets in the wheel."""

from __future__ import annotations

import contextlib
import graphlib
import hashlib
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from manywheel.catalog.system import SELF_CHECK_FIX
from manywheel.deps.layout import Binary, split_scheme
from manywheel.deps.names import Globs, hashed
from manywheel.deps.origins import Origin
from manywheel.deps.resolve import Graph
from manywheel.findings import Finding, error, warning
from manywheel.repair.dependencies import Resolution
from manywheel.repair.includes import IncludedLibrary
from manywheel.repair.metadata import data_folder
from manywheel.repair.plan import EXECUTABLE, BundledLibrary, Context, Files, PlannedFile
from manywheel.wheel.metadata import file_sha256

_LAUNCHER = """\
#!python
# The program is in site-packages, where it can find its libraries by a relative path.
import os
import signal
import sys

PROGRAM = {program!a}

for folder in sys.path[1:] + sys.path[:1]:
    if os.path.isfile(os.path.join(folder, PROGRAM)):
        # Python ignores these, and the program would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execv(os.path.join(folder, PROGRAM), sys.argv)
sys.exit(sys.argv[0] + ": cannot find " + PROGRAM + " on Python's path")
"""


class Placement(NamedTuple):
    """Where each binary is in the repaired wheel."""

    members: Mapping[Binary, str]  # of the wheel's own binaries too
    sonames: Mapping[Binary, str]  # of the libraries that get a hashed name
    aliases: Mapping[str, Binary]  # the members that only load another library, in place of a symbolic link
    files: Files  # the bundled libraries, and the scripts that are moved with their launchers
    bundled: tuple[BundledLibrary, ...]
    findings: Sequence[Finding]


def place_libraries(context: Context, resolution: Resolution) -> Placement:
    """Give each bundled library a place in the wheel, and move compiled scripts that need libraries.

    A script that needs a library in site-packages moves there too, and a launcher takes its place.
    """
    return _Placer(context, resolution).place()


def _hashes_with_dependencies(graph: Graph, sha256: Mapping[Binary, bytes]) -> dict[Binary, str]:
    """Hash each binary together with all that it loads from the wheel.

    The loader takes two libraries of one name for the same. If two wheels bundled one library over different
    dependencies, the wheel that is imported second would otherwise run the first one's.
    """
    needs = {b: [d.target for d in graph.by_requester[b] if d.target and d.target in sha256] for b in sha256}
    hashes: dict[Binary, bytes] = {}
    sorter = graphlib.TopologicalSorter(needs)
    with contextlib.suppress(graphlib.CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        for binary in ready:
            below = b"".join(hashes[library] for library in needs[binary])
            hashes[binary] = hashlib.sha256(sha256[binary] + below).digest() if below else sha256[binary]
        sorter.done(*ready)
    # The rest are in a ring or above one, and their hashes cover everything that is bundled.
    bundled = graph.closure(graph.host_libraries) & sha256.keys()
    everything = hashlib.sha256(b"".join(sorted(sha256[library] for library in bundled))).digest()
    return {
        b: (hashes.get(b) or hashlib.sha256(own + everything).digest()).hex() for b, own in sha256.items()
    }


class _Placer:
    def __init__(self, context: Context, resolution: Resolution) -> None:
        self._context = context
        self._resolution = resolution
        self._graph = graph = resolution.graph
        self._keep_name = Globs("--keep-name", context.options.keep_name)
        self._rename = Globs("--rename", context.options.rename)
        self._own = [binary for binary in graph.by_requester if binary not in graph.host_libraries]
        self._members = {binary: binary.name for binary in self._own}
        self._sonames: dict[Binary, str] = {}
        self._aliases: dict[str, Binary] = {}
        self._files: dict[str, PlannedFile] = {}
        self._findings: list[Finding] = []
        self._sha256 = {binary: context.files[binary.name].sha256() for binary in self._own}
        self._sha256 |= {library: file_sha256(Path(library.name)) for library in graph.host_libraries}
        self._hashes = _hashes_with_dependencies(graph, self._sha256)

    def place(self) -> Placement:
        context, graph, environment = self._context, self._graph, self._context.environment
        scripts = [binary for binary in self._own if split_scheme(binary.name)[0] == "scripts"]
        # No relative path leads from <prefix> into site-packages on every Python, but one leads back out.
        outside = {binary for binary in self._own if not environment.in_site(binary.path)} - {*scripts}
        needed_outside = graph.closure(outside)
        outside_folder = f"{data_folder(context.identity)}/data/lib/{self._resolution.lib_dir}"
        included: dict[Binary, list[IncludedLibrary]] = {}
        for request in self._resolution.included:
            included.setdefault(request.binary, []).append(request)
        bundled = tuple(
            self._bundle(
                library,
                included.get(library, []),
                outside_folder if library in needed_outside else self._resolution.lib_dir,
            )
            for library in graph.host_libraries
        )
        for script in filter(self._needs_site_packages, scripts):
            self._move_behind_a_launcher(script)
        own = {binary.name: binary for binary in self._own}
        self._aliases.update({alias: own[real] for alias, real in context.aliases.items()})
        names = [name for library in graph.host_libraries for name in self._names(library)]
        for globs in (self._keep_name, self._rename):
            self._findings += globs.unmatched(names, "library being bundled")
        return Placement(self._members, self._sonames, self._aliases, self._files, bundled, self._findings)

    def _bundle(self, library: Binary, included: Sequence[IncludedLibrary], folder: str) -> BundledLibrary:
        """Add one library to the wheel, and choose its file name.

        The name normally gets a hash, so that it cannot collide with another wheel's copy. A library that is
        opened with dlopen, or that `--keep-name` matches, keeps its name.
        """
        file, sha256 = PlannedFile(Path(library.name), EXECUTABLE, library.elf), self._sha256[library].hex()
        asked_as, names = self._graph.host_libraries[library], self._names(library)
        destinations = list(dict.fromkeys(request.destination for request in included if request.destination))
        must_rename, must_keep = self._rename.matches(*names), self._keep_name.matches(*names)
        if must_rename and must_keep:
            self._findings.append(error("usage", f"{names[0]} matches both --keep-name and --rename"))
        keeps_name = must_keep or included or Globs("", self._context.project.keep_names).matches(*names)
        if destinations:
            folder, file_name = posixpath.split(destinations[0])
        elif must_rename or not keeps_name:
            file_name = self._sonames[library] = hashed(
                posixpath.basename(library.name), self._hashes[library]
            )
        else:
            file_name = library.elf.soname if library.elf.soname in asked_as else asked_as[0]
        member = self._members[library] = posixpath.normpath(posixpath.join(folder, file_name))
        self._add(member, file)
        if Path(library.name).with_name(f".{posixpath.basename(library.name)}.hmac").exists():
            cause = (
                "has a checksum file beside it, "
                "so on a machine in FIPS mode its edited copy aborts the process"
            )
            self._findings.append(warning("self-checking-library", cause, file=member, fix=SELF_CHECK_FIX))
        for request in included:
            alias = request.destination or posixpath.normpath(posixpath.join(folder, request.opened_as))
            if alias != member:
                self._aliases[alias] = library
        return BundledLibrary(asked_as[0], library.name, member, self._reason(library, included), sha256)

    def _names(self, library: Binary) -> list[str]:
        return [*self._graph.host_libraries[library], *filter(None, [library.elf.soname])]

    def _reason(self, library: Binary, included: Sequence[IncludedLibrary]) -> str:
        requester = self._graph.lineage.requesters[library]
        if requester is None:
            return included[0].reason
        name = self._graph.host_libraries[library][0]
        uses = (use for use in self._resolution.linker.selection.uses if use.entry(name))
        why = next((f"{use.runtime.title} is bundled" for use in uses), "not on the tag's allow-list")
        return f"needed by {requester.file_name}; {why}"

    def _needs_site_packages(self, script: Binary) -> bool:
        return any(
            dependency.origin is Origin.HOST or self._context.environment.in_site(dependency.target.path)
            for dependency in self._graph.by_requester[script]
            if dependency.target and not dependency.is_on_own_path
        )

    def _move_behind_a_launcher(self, script: Binary) -> None:
        project = self._context.identity.name.distribution
        moved = self._members[script] = f"{project}.scripts/{split_scheme(script.name)[1]}"
        self._add(moved, PlannedFile(self._context.files[script.name].source, EXECUTABLE, script.elf))
        self._files[script.name] = PlannedFile(_LAUNCHER.format(program=moved).encode(), EXECUTABLE)

    def _add(self, member: str, file: PlannedFile) -> None:
        present = self._context.files.get(member) or self._resolution.data.get(member)
        present = present or self._files.setdefault(member, file)
        is_same = present is file or (isinstance(present.source, Path) and present.sha256() == file.sha256())
        if not is_same:
            cause = "two different files would have this name"
            self._findings.append(error("name-clash", cause, file=member, fix="use --rename or --lib-dir"))
