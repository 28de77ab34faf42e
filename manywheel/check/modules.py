"""Tell, from the names of a wheel's files, which Python modules it installs."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterable

from manywheel.deps.layout import split_scheme
from manywheel.wheel.zip.directory import parent_folders

_MODULE_SUFFIX = re.compile(r"py[cw]?|([\w-]+\.)?(so|pyd)")


class Modules:
    """The files that a wheel puts into site-packages, apart from its .dist-info folder."""

    def __init__(self, members: Iterable[str], dist_info: str, has_requirements: bool) -> None:
        self._has_requirements = has_requirements
        self.members: dict[str, str] = {}  # by their paths below site-packages
        for member in members:
            scheme, path = split_scheme(member) if ".data/" in member else ("", member)
            if scheme in ("", "purelib", "platlib") and not path.startswith(f"{dist_info}/"):
                self.members[path] = member

    def lacks(self, module: str) -> bool:
        """Tell whether importing a module is sure to fail, because no requirement can supply it either."""
        path, is_in_own_package = "", False
        for part in module.split("."):
            path = f"{path}/{part}".lstrip("/")
            if f"{path}/__init__" in self._files:
                is_in_own_package = True
            elif path in self._files:  # it may put modules of its own making into sys.modules
                return False
            elif path not in self._folders:
                return is_in_own_package or not self._may_come_from_elsewhere(path)
        return False

    def _may_come_from_elsewhere(self, path: str) -> bool:
        has_path_file = any(name.endswith(".pth") for name in self.members)
        return self._has_requirements or has_path_file or path in sys.stdlib_module_names

    @functools.cached_property
    def _files(self) -> set[str]:
        """The paths of the modules, without their suffixes."""
        found = set()
        for path in self.members:
            folder, slash, file = path.rpartition("/")
            stem, _, suffix = file.partition(".")
            if _MODULE_SUFFIX.fullmatch(suffix):
                found.add(folder + slash + stem)
        return found

    @functools.cached_property
    def _folders(self) -> set[str]:
        return parent_folders(self.members)
