"""Plan the smallest edit to each binary's RPATH, DT_NEEDED and soname that lets it load on its own.

Afterwards a binary finds its libraries by its own search path, whatever was loaded before it.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from manywheel.check.rules import is_ignored_by
from manywheel.check.rules.files import bytes_to_strip, why_not_strippable
from manywheel.deps.layout import (
    Binary,
    Layout,
    entry_between,
    expand_origin,
    is_portable,
    voids_search_path,
)
from manywheel.deps.loader_search import find
from manywheel.deps.origins import Origin
from manywheel.elf.image import BytesSource
from manywheel.elf.read import read_elf
from manywheel.elf.synthesize import alias_library
from manywheel.findings import Finding, error, warning
from manywheel.repair.bundle import Placement
from manywheel.repair.dependencies import Resolution, is_dropped
from manywheel.repair.plan import EXECUTABLE, BinaryEdit, Context, Files, PlannedFile
from manywheel.text import size_text

_BYTES_WORTH_STRIPPING, _SHARE_WORTH_STRIPPING = 2_000_000, 1 / 3


class Edits(NamedTuple):
    """Each binary with its edit, and the alias libraries that are generated."""

    files: Files
    findings: Sequence[Finding]


def plan_edits(context: Context, resolution: Resolution, placement: Placement, files: Files) -> Edits:
    """Plan the edit of every binary. `files` is the wheel's content once the libraries have been placed."""
    return _EditPlanner(context, resolution, placement, files).plan()


class _EditPlanner:
    def __init__(self, context: Context, resolution: Resolution, placement: Placement, files: Files) -> None:
        self._context = context
        self._resolution = resolution
        self._graph = resolution.graph
        self._placement = placement
        self._files = files
        self._findings: list[Finding] = []
        path_of = context.environment.path_of
        # Each binary of the graph, as it will be once the repaired wheel is installed.
        self._installed = {
            b: Binary(path_of(member), member, b.elf) for b, member in placement.members.items()
        }
        self._installed.update({d.target: d.target for d in self._graph.having(Origin.PROVIDER) if d.target})
        paths: dict[str, Binary | None] = dict.fromkeys(map(path_of, files))
        paths.update({path_of(alias): self._installed[real] for alias, real in placement.aliases.items()})
        paths.update({binary.path: binary for binary in self._installed.values()})
        self._layout = Layout(paths, context.layout.libc)

    def plan(self) -> Edits:
        members, linker = self._placement.members, self._resolution.linker
        files = {member: replace(self._files[member], edit=self._edit(b)) for b, member in members.items()}
        for alias, library in self._placement.aliases.items():
            real = self._installed[library]
            files[alias] = self._alias(alias, real, [real.folder])
        for name, provided in linker.bare_name_aliases.items():
            if name not in self._context.layout.libraries:
                alias = f"{self._resolution.lib_dir}/{name}"
                files[alias] = self._alias(alias, provided.binary, linker.folders(provided))
        return Edits(files, [*self._findings, *self._advise_stripping(members.values())])

    def _advise_stripping(self, members: Iterable[str]) -> Iterator[Finding]:
        """Warn if stripping would save much. After this repair's edits, it may no longer be possible."""
        options = self._context.options
        saved = 0 if options.strip else bytes_to_strip(filter(None, (self._files[m].elf for m in members)))
        if saved < _BYTES_WORTH_STRIPPING:
            return
        total = sum(file.size for file in self._files.values())
        cause = (
            f"debug information and symbol tables take {size_text(saved)} of its {size_text(total)} unpacked"
        )
        fix = "repair the original wheel with --strip, or set `repair: {strip: true}` in the config; "
        fix += "to keep them, pass --ignore unstripped"
        finding = warning("unstripped", cause, fix=fix)
        if saved >= total * _SHARE_WORTH_STRIPPING and not any(
            is_ignored_by(e, finding) for e in options.ignore
        ):
            yield finding

    def _alias(self, member: str, real: Binary, folders: Sequence[str]) -> PlannedFile:
        folder, name = posixpath.split(self._context.environment.path_of(member))
        path = ":".join(entry_between(folder, other) for other in folders)
        content = alias_library(name, real.file_name, path, real.elf.target, real.elf.flags)
        return PlannedFile(content, EXECUTABLE, read_elf(BytesSource(content)))

    def _edit(self, binary: Binary) -> BinaryEdit:
        elf, here = binary.elf, self._installed[binary]
        dependencies = self._graph.by_requester[binary]
        removed = tuple(d.name for d in dependencies if is_dropped(self._graph, d))
        new_names, wanted = self._needed_names(binary)
        edit = BinaryEdit(
            soname=self._placement.sonames.get(binary, ""),
            replace_needed={old: new for old, new in new_names.items() if old != new and old not in removed},
            remove_needed=removed,
            clear_execstack=self._clears_stack(here),
        )
        path = self._search_path(binary, here, wanted)
        # A vendor's library may have no RPATH of its own, and then inherits ours to find what it needs.
        linker = self._resolution.linker
        inherited = [f for d in dependencies if d.provider for f in linker.rpath_folders(d.provider)]
        reached = {self._layout.follow(entry, here.folder) for entry in path}
        path += tuple(entry_between(here.folder, f) for f in dict.fromkeys(inherited) if f not in reached)
        is_right = all(old in (None, path) for old in (elf.rpath, elf.runpath)) and path == elf.search_path
        # Unlike RUNPATH, RPATH is inherited, and a stale LD_LIBRARY_PATH cannot override it.
        wants_rpath = edit or inherited or (wanted and binary in self._graph.host_libraries)
        if not is_right or (wants_rpath and path and elf.runpath is not None):
            edit = replace(edit, rpath=path)
        if edit and elf.trailer_size:
            cause = "has data appended, which stays at its end but may start at another offset after the edit"
            self._findings.append(
                warning("appended-data", cause, file=here.name, fix="test that it still runs")
            )
        return replace(edit, strip=self._strips(here))

    def _needed_names(self, binary: Binary) -> tuple[dict[str, str], dict[str, Binary]]:
        """Return the new name for each DT_NEEDED entry, and the libraries that the RPATH must lead to."""
        here = self._installed[binary]
        names, wanted = {}, {}
        for dependency in self._graph.by_requester[binary]:
            name = dependency.name
            if not dependency.target:
                is_as_built = dependency.origin in (Origin.EXCLUDED, Origin.INTERPRETER)
                names[name] = name if is_as_built else dependency.file_name
                continue
            target = self._installed[dependency.target]
            # A name that is a path can stay if it is still right. Only glibc expands $ORIGIN there.
            if self._layout.libc == "glibc" and self._layout.follow(name, here.folder) == target.path:
                names[name] = name
            else:
                names[name] = target.file_name
                wanted[target.file_name] = target
        if self._resolution.opened and binary.elf.opens_libraries:
            opened = (
                self._installed[library] for library in self._resolution.opened if library is not binary
            )
            wanted.update({library.file_name: library for library in opened})
        return names, wanted

    def _search_path(self, binary: Binary, here: Binary, wanted: dict[str, Binary]) -> tuple[str, ...]:
        entries = self._entries_to_keep(binary, here)
        for name, target in wanted.items():
            link = find(self._layout, here, name, [(entry, here.folder) for entry in entries])
            if link.found is not target and self._can_reach(here, target):
                entry = entry_between(here.folder, target.folder)
                others = [other for other in entries if other != entry]
                entries = [entry, *others] if link.found or link.obstacle else [*others, entry]
        for name, target in wanted.items():
            found = find(self._layout, here, name, [(entry, here.folder) for entry in entries]).found
            if found and found.path != target.path:
                cause = f"needs {target.name}, but the RPATH that it needs would find {found.name} first"
                self._findings.append(
                    error("unreachable-library", cause, file=here.name, fix="rename one of them")
                )
        return tuple(entries)

    def _entries_to_keep(self, binary: Binary, here: Binary) -> list[str]:
        entries = [e for e in binary.elf.search_path if not voids_search_path(e, self._layout.libc)]
        if binary in self._graph.host_libraries:
            if any(request.binary is binary and request.destination for request in self._resolution.included):
                return [entry for entry in entries if is_portable(entry, here.folder)]
            # Its relative entries described this machine's folders. $ORIGIN still finds its plugins.
            return ["$ORIGIN"] if "$ORIGIN" in entries or binary.elf.opens_libraries else []
        portable = [entry for entry in entries if is_portable(entry, binary.folder)]
        if here.folder == binary.folder:
            return portable
        return [entry_between(here.folder, expand_origin(entry, binary.folder)) for entry in portable]

    def _can_reach(self, here: Binary, target: Binary) -> bool:
        entry = entry_between(here.folder, target.folder)
        if "<version>" in entry:
            cause = f"needs {target.name}, but the relative path to it depends on the user's Python version"
            fix = "install both files into site-packages, or build a wheel for each Python version"
        elif ":" in entry or "$" in entry[1:]:
            cause = f"needs {target.name}, but an RPATH cannot hold the ':' or '$' in that folder's name"
            fix = "rename the folder"
        else:
            return True
        self._findings.append(error("unreachable-library", cause, file=here.name, fix=fix))
        return False

    def _strips(self, binary: Binary) -> bool:
        if not self._context.options.strip or binary.elf.is_stripped:
            return False
        if not (reason := why_not_strippable(binary.elf)):
            return True
        fix = "strip it in the build"
        if binary.elf.was_rearranged:
            fix += "; or, if an earlier repair edited it, repair the original wheel with --strip"
        cause = f"is not stripped, because {reason}"
        self._findings.append(warning("not-stripped", cause, file=binary.name, fix=fix))
        return False

    def _clears_stack(self, binary: Binary) -> bool:
        if binary.elf.is_program or not binary.elf.has_executable_stack:
            return False
        if not self._context.options.clear_execstack:
            cause = "asks for an executable stack, so glibc 2.41 and later refuse to load it"
            fix = "link it with -z noexecstack, or pass --clear-execstack if it runs no code on the stack"
            self._findings.append(warning("executable-stack", cause, file=binary.name, fix=fix))
        return self._context.options.clear_execstack
