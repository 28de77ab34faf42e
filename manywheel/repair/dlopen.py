"""Warnings about libraries that are opened at run time, which no table of the binary lists."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator

from manywheel.deps.host import Host
from manywheel.deps.policy import is_libpython
from manywheel.findings import Finding, note, warning
from manywheel.repair.plan import PlannedFile
from manywheel.repair.resolve import Resolver

_LARGEST_SEARCHED = 64 << 20
_LIBRARY_NAME = re.compile(rb"lib[\w.+-]{1,200}\.so[.\d]*(?=\0)")


def dlopen_findings(
    files: dict[str, PlannedFile], resolver: Resolver, host: Host, read: Callable[[PlannedFile], bytes]
) -> Iterator[Finding]:
    graph = resolver.graph
    callers = [binary for binary in graph.needs if binary.elf.opens_libraries]
    shipped = {*resolver.own_library_names, *(name for b in graph.bundles.values() for name in b.opened_as)}
    for caller in callers:
        folders = [f for f in graph.build_paths(caller) if os.path.isdir(f) and not host.is_system_folder(f)]
        if folders and files[caller.name].size <= _LARGEST_SEARCHED:
            mentioned = {name.decode() for name in _LIBRARY_NAME.findall(read(files[caller.name]))}
            for name in sorted(mentioned - shipped - {*caller.elf.needed, caller.elf.soname}):
                is_known = is_libpython(name) or resolver.catalog.is_driver(name)
                if not is_known and (library := host.find_in(name, folders)):
                    cause = (
                        f"calls dlopen and names {name}, which it found in {library.folder} of this machine"
                    )
                    yield warning(
                        "dlopen-path-dropped", cause, file=caller.name, fix=f"pass --include {name}"
                    )
    for library in graph.opened if not callers else ():
        bundle = graph.bundles.get(library)
        if bundle and not bundle.destination and graph.lineage.requesters[library] is None:
            cause = f"no binary calls dlopen, so nothing will find the included {bundle.names[0]} by its name"
            yield note("include-by-path", cause, fix="give ctypes its path in the wheel")
