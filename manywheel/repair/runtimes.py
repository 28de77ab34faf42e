"""What the catalog means for one wheel."""

from __future__ import annotations

from fnmatch import fnmatchcase

from manywheel.catalog import runtimes as catalog
from manywheel.inventory import Identity


class Runtimes:
    def __init__(self, identity: Identity) -> None:
        self._catalog = catalog.load()
        self._project = self._catalog.project(identity.name.distribution) or catalog.Project("")
        self.lib_dir = self._project.lib_dir
        self.is_driver = self._catalog.is_driver

    def keeps_name(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._project.keep_names)
