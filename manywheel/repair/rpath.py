"""The least change that lets each binary load cold: by its own search path, whatever came before it."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from manywheel.deps.layout import (
    Binary,
    Environment,
    Layout,
    entry_between,
    expand_origin,
    is_portable,
    voids_search_path,
)
from manywheel.deps.search import find
from manywheel.elf.image import BytesSource
from manywheel.elf.read import read_elf
from manywheel.elf.synthesize import alias_library
from manywheel.findings import Finding, error, warning
from manywheel.options.repair import RepairOptions
from manywheel.repair.bundle import Placement
from manywheel.repair.graph import Graph, Need, Origin
from manywheel.repair.plan import EXECUTABLE, BinaryEdit, PlannedFile


class EditPlanner:
    def __init__(
        self,
        files: dict[str, PlannedFile],
        graph: Graph,
        placement: Placement,
        environment: Environment,
        options: RepairOptions,
        libc: str,
    ) -> None:
        self.findings: list[Finding] = []
        self._files = files
        self._graph = graph
        self._placement = placement
        self._environment = environment
        self._options = options
        self._installed = {
            binary: Binary(environment.path_of(member), member, binary.elf)
            for binary, member in placement.members.items()
        }
        for needs in graph.needs.values():
            self._installed.update(
                {n.target: n.target for n in needs if n.target and n.origin is Origin.PROVIDER}
            )
        paths: dict[str, Binary | None] = dict.fromkeys(map(environment.path_of, files))
        paths.update(
            {environment.path_of(alias): self._installed[real] for alias, real in placement.aliases.items()}
        )
        paths.update({binary.path: binary for binary in self._installed.values()})
        self._layout = Layout(paths, libc)

    def plan(self) -> None:
        """Record each edit, and each alias, in `files`."""
        for binary, member in self._placement.members.items():
            self._files[member] = replace(self._files[member], edit=self._edit(binary))
        for alias, library in self._placement.aliases.items():
            self.add_alias(alias, Need(alias, Origin.WHEEL, self._installed[library]))

    def add_alias(self, member: str, need: Need) -> None:
        assert need.target
        real = need.target
        folder, name = posixpath.split(self._environment.path_of(member))
        path = ":".join(entry_between(folder, other) for other in need.folders or [real.folder])
        content = alias_library(name, real.file_name, path, real.elf.target, real.elf.flags)
        self._files[member] = PlannedFile(content, EXECUTABLE, read_elf(BytesSource(content)))

    def _edit(self, binary: Binary) -> BinaryEdit:
        elf, here = binary.elf, self._installed[binary]
        names = {}
        wanted = {}
        for need in self._graph.needs[binary]:
            names[need.name] = posixpath.basename(need.name)
            if need.target:
                target = self._installed[need.target]
                if "/" in need.name and self._leads_to(here, need.name, target):
                    names[need.name] = need.name
                else:
                    names[need.name] = target.file_name
                    wanted[target.file_name] = target
            elif need.origin is Origin.EXCLUDED:
                names[need.name] = need.name
        if elf.opens_libraries:
            opened = (self._installed[library] for library in self._graph.opened if library is not binary)
            wanted.update({library.file_name: library for library in opened})
        removed = tuple(need.name for need in self._graph.needs[binary] if need.origin is Origin.INTERPRETER)
        edit = BinaryEdit(
            soname=self._placement.sonames.get(binary, ""),
            replace_needed={old: new for old, new in names.items() if old != new and old not in removed},
            remove_needed=removed,
            clear_execstack=self._clears_stack(here),
        )
        path = self._search_path(binary, here, wanted)
        inherited = [folder for need in self._graph.needs[binary] for folder in need.folders]
        reached = {self._layout.follow(entry, here.folder) for entry in path}
        path += tuple(entry_between(here.folder, f) for f in dict.fromkeys(inherited) if f not in reached)
        is_right = all(old in (None, path) for old in (elf.rpath, elf.runpath)) and path == elf.search_path
        # DT_RPATH is inherited, and a stale LD_LIBRARY_PATH cannot outrank it.
        wants_rpath = edit or inherited or (wanted and binary in self._graph.bundles)
        if not is_right or (wants_rpath and path and elf.runpath is not None):
            edit = replace(edit, rpath=path)
        if edit and elf.trailer_size:
            cause = "has data appended, which stays at its end but may start at another offset after the edit"
            self.findings.append(
                warning("appended-data", cause, file=here.name, fix="test that it still runs")
            )
        return replace(edit, strip=self._strips(here))

    def _leads_to(self, here: Binary, path: str, target: Binary) -> bool:
        """Whether a needed name that is a path can stay. Only glibc expands $ORIGIN there."""
        return self._layout.libc == "glibc" and self._layout.follow(path, here.folder) == target.path

    def _search_path(self, binary: Binary, here: Binary, wanted: dict[str, Binary]) -> tuple[str, ...]:
        entries = self._sound_entries(binary, here)
        for name, target in wanted.items():
            link = find(self._layout, here, name, [(entry, here.folder) for entry in entries])
            if link.found is not target and self._can_reach(here, target):
                entry = entry_between(here.folder, target.folder)
                others = [other for other in entries if other != entry]
                entries = [entry, *others] if link.found or link.obstacle else [*others, entry]
        for name, target in wanted.items():
            found = find(self._layout, here, name, [(entry, here.folder) for entry in entries]).found
            if found and found.path != target.path:
                cause = f"needs {target.name}, but every search path that serves it meets {found.name} first"
                self.findings.append(error("unreachable-library", cause, file=here.name, fix="rename one"))
        return tuple(entries)

    def _sound_entries(self, binary: Binary, here: Binary) -> list[str]:
        entries = [e for e in binary.elf.search_path if not voids_search_path(e, self._layout.libc)]
        if binary in self._graph.bundles and self._graph.bundles[binary].destination:
            return [entry for entry in entries if is_portable(entry, here.folder)]
        if binary in self._graph.bundles:
            # Its relative entries described this machine's folders. $ORIGIN still finds its plugins.
            return ["$ORIGIN"] if "$ORIGIN" in entries or binary.elf.opens_libraries else []
        portable = [entry for entry in entries if is_portable(entry, binary.folder)]
        if here.folder == binary.folder:
            return portable
        return [entry_between(here.folder, expand_origin(entry, binary.folder)) for entry in portable]

    def _can_reach(self, here: Binary, target: Binary) -> bool:
        entry = entry_between(here.folder, target.folder)
        if "<version>" in entry:
            cause = f"needs {target.name}, but the way there differs among the Pythons of its tag"
            fix = "install both under one scheme, or build a wheel for each Python"
        elif ":" in entry or "$" in entry[1:]:
            cause = f"needs {target.name}, but a search path cannot hold the ':' or '$' in that folder's name"
            fix = "rename the folder"
        else:
            return True
        self.findings.append(error("unreachable-library", cause, file=here.name, fix=fix))
        return False

    def _strips(self, binary: Binary) -> bool:
        if not self._options.strip or binary.elf.is_stripped:
            return False
        reason = (
            "an earlier edit moved its tables, and strip can break such a file" * binary.elf.was_rearranged
        )
        if binary.elf.trailer_size:
            reason = "it has data appended, which strip would delete"
        if reason:
            cause = f"is not stripped, because {reason}"
            self.findings.append(
                warning("not-stripped", cause, file=binary.name, fix="strip it in the build")
            )
        return not reason

    def _clears_stack(self, binary: Binary) -> bool:
        if binary.elf.is_program or not binary.elf.has_executable_stack:
            return False
        if not self._options.clear_execstack:
            cause = "asks for an executable stack, so glibc 2.41 and later refuse to load it"
            fix = "link it with -z noexecstack, or pass --clear-execstack if it runs no code on the stack"
            self.findings.append(warning("executable-stack", cause, file=binary.name, fix=fix))
        return self._options.clear_execstack
