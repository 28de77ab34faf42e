"""Compiling against the CUPTI that users will run. Its wheel can be newer than the toolkit's copy."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from manywheel.builder.dependencies import name_of
from manywheel.builder.workspace import Workspace
from manywheel.catalog.runtimes import Catalog
from manywheel.matrix import Lane


def distributions(lane: Lane, catalog: Catalog) -> list[str]:
    runtimes = (runtime for runtime in catalog.runtimes.values() if runtime.version_in(lane.variant))
    libraries = (library for runtime in runtimes for library in runtime.libraries)
    return [lib.distribution for lib in libraries if lib.name.startswith("libcupti.") and lib.distribution]


def among(requirements: Iterable[str], lane: Lane, catalog: Catalog) -> list[str]:
    return [text for text in requirements if name_of(text) in distributions(lane, catalog)]


def use_wheels_headers(workspace: Workspace, lane: Lane, catalog: Catalog) -> None:
    for wheel in filter(None, map(workspace.distribution, distributions(lane, catalog))):
        # They share a folder with other wheels' headers, which must not get ahead of the toolkit's too.
        staged = workspace.fresh("cupti-include")
        for file in wheel.files or ():
            if "include" in file.parts:
                copy = staged.joinpath(*file.parts[file.parts.index("include") + 1 :])
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(Path(str(wheel.locate_file(file))), copy)
        workspace.variables["CUPTI_INCLUDE_DIR"] = str(staged)
        workspace.prepend("CPATH", staged)
        workspace.prepend("CMAKE_INCLUDE_PATH", staged)
