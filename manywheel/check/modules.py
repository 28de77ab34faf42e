"""Tell, from a wheel's files, which Python modules it installs."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterable

from manywheel.deps.layout import split_scheme
from manywheel.wheel.zip.directory import parent_folders

_MODULE_SUFFIX = re.compile(r"py[cw]?|([\w-]+\.)?(so|pyd)")
# With these, a package can have modules that are not among its files.
_MAKES_MODULES = ("sys.modules", "meta_path", "__path__ =", "__path__.", "declare_namespace")


class Modules:
    """The files that a wheel puts into site-packages, apart from its .dist-info folder."""

    def __init__(
        self,
        members: Iterable[str],
        dist_info: str,
        has_other_sources: bool,
        contains: Callable[[str, str], bool],
    ) -> None:
        """`has_other_sources` says that a requirement or a .pth file may supply further modules."""
        self._has_other_sources, self._contains = has_other_sources, functools.cache(contains)
        self.members: dict[str, str] = {}  # by their paths below site-packages
        own = f"{dist_info}/"
        for member in members:
            scheme, path = split_scheme(member) if ".data/" in member else ("", member)
            if scheme in ("", "purelib", "platlib") and not path.startswith(own):
                self.members[path] = member

    def lacks(self, module: str) -> bool:
        """Tell whether no file of the wheel is this module, and no Python code or requirement supplies it."""
        path, is_in_own_package = "", False
        for part in module.split("."):
            path = f"{path}/{part}".lstrip("/")
            if init := self._files.get(f"{path}/__init__"):
                if any(self._contains(init, word) for word in _MAKES_MODULES):
                    return False
                is_in_own_package = True
            elif path in self._files:  # it may put modules of its own making into sys.modules
                return False
            elif path not in self._folders:
                return is_in_own_package or not (self._has_other_sources or path in sys.stdlib_module_names)
        return False

    @functools.cached_property
    def has_extensions(self) -> bool:
        """Whether any module is compiled."""
        return any(member.endswith((".so", ".pyd")) for member in self._files.values())

    @functools.cached_property
    def outermost(self) -> frozenset[str]:
        """The paths of the modules and regular packages that are in no regular package."""
        packages = {path.removesuffix("/__init__") for path in self._files if path.endswith("/__init__")}
        found = {path.removesuffix("/__init__") for path in self._files}
        return frozenset(path for path in found if packages.isdisjoint(parent_folders([path])))

    @functools.cached_property
    def _files(self) -> dict[str, str]:
        """The member that holds each module, by its path without the suffix."""
        found = {}
        for path in (path for path in self.members if path.endswith((".py", ".pyc", ".pyw", ".so", ".pyd"))):
            folder, slash, file = path.rpartition("/")
            stem, _, suffix = file.partition(".")
            if _MODULE_SUFFIX.fullmatch(suffix):
                found[folder + slash + stem] = self.members[path]
        return found

    @functools.cached_property
    def _folders(self) -> set[str]:
        return parent_folders(self.members)
