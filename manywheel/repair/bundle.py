"""The name in the wheel of each binary that is added or has to move."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from manywheel.deps.layout import Binary, Environment, Layout, split_scheme
from manywheel.deps.names import hashed
from manywheel.deps.search import find_cold
from manywheel.findings import Finding, error
from manywheel.repair.disk import file_sha256
from manywheel.repair.graph import Bundle, Graph
from manywheel.repair.patterns import Patterns
from manywheel.repair.plan import EXECUTABLE, BundledLibrary, PlannedFile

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


@dataclass(frozen=True)
class Naming:
    lib_dir: str
    scripts_dir: str
    data_dir: str
    keep_name: Patterns
    rename: Patterns
    kept_by_project: Patterns


@dataclass
class Placement:
    members: dict[Binary, str] = field(default_factory=dict)
    sonames: dict[Binary, str] = field(default_factory=dict)  # of the libraries that got a hashed name
    aliases: dict[str, Binary] = field(default_factory=dict)
    bundled: list[BundledLibrary] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def place(
    files: dict[str, PlannedFile],
    graph: Graph,
    layout: Layout,
    environment: Environment,
    naming: Naming,
) -> Placement:
    """Also adds the bundled libraries and the launchers to `files`."""
    own = [binary for binary in graph.needs if binary not in graph.bundles]
    placement = Placement({binary: binary.name for binary in own})
    # No relative path leads from <prefix> into site-packages on every Python, but one leads back out.
    outside = [b for b in own if not environment.in_site(b.path) and split_scheme(b.name)[0] != "scripts"]
    needed_outside = graph.closure(outside)
    for library, bundle in graph.bundles.items():
        folder = (
            f"{naming.data_dir}/data/lib/{naming.lib_dir}" if library in needed_outside else naming.lib_dir
        )
        _place_bundle(files, placement, library, bundle, folder, naming)
    for script in (binary for binary in own if split_scheme(binary.name)[0] == "scripts"):
        if _needs_site_packages(script, graph, layout, environment):
            moved = placement.members[script] = f"{naming.scripts_dir}/{split_scheme(script.name)[1]}"
            _add(files, placement, moved, PlannedFile(files[script.name].source, EXECUTABLE, script.elf))
            files[script.name] = PlannedFile(_LAUNCHER.format(program=moved).encode(), EXECUTABLE)
    return placement


def _place_bundle(
    files: dict[str, PlannedFile],
    placement: Placement,
    library: Binary,
    bundle: Bundle,
    folder: str,
    naming: Naming,
) -> None:
    sha256 = file_sha256(library.name).hex()
    names = [*bundle.names, *filter(None, [library.elf.soname])]
    must_rename, must_keep = naming.rename.matches(*names), naming.keep_name.matches(*names)
    if must_rename and must_keep:
        placement.findings.append(error("usage", f"{names[0]} matches both --keep-name and --rename"))
    if bundle.destination:
        folder, file_name = posixpath.split(bundle.destination)
    elif must_rename or not (must_keep or bundle.opened_as or naming.kept_by_project.matches(*names)):
        file_name = placement.sonames[library] = hashed(posixpath.basename(library.name), sha256)
    else:
        file_name = library.elf.soname if library.elf.soname in bundle.names else bundle.names[0]
    member = placement.members[library] = posixpath.normpath(posixpath.join(folder, file_name))
    _add(files, placement, member, PlannedFile(Path(library.name), EXECUTABLE, library.elf))
    for name in dict.fromkeys(bundle.opened_as):
        if name != file_name:
            placement.aliases[posixpath.normpath(posixpath.join(folder, name))] = library
    placement.aliases.update(dict.fromkeys(bundle.also_at, library))
    placement.bundled.append(BundledLibrary(bundle.names[0], library.name, member, bundle.reason, sha256))


def _needs_site_packages(script: Binary, graph: Graph, layout: Layout, environment: Environment) -> bool:
    return any(
        need.target in graph.bundles or environment.in_site(need.target.path)
        for need in graph.needs[script]
        if need.target and find_cold(layout, script, need.name).found is not need.target
    )


def _add(files: dict[str, PlannedFile], placement: Placement, member: str, file: PlannedFile) -> None:
    present = files.setdefault(member, file)
    if present is not file and not _is_same_library(present, file):
        cause = "two different files would have this name"
        placement.findings.append(error("name-clash", cause, file=member, fix="use --rename or --lib-dir"))


def _is_same_library(one: PlannedFile, other: PlannedFile) -> bool:
    sources = [file.source for file in (one, other) if isinstance(file.source, Path)]
    return len(sources) == 2 and file_sha256(sources[0]) == file_sha256(sources[1])
