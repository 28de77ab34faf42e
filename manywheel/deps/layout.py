"""Work out where a wheel's files are installed, and whether each binary is a module, script or library.

Installed paths are in an imaginary environment whose root is `PREFIX`. Nothing here touches the disk.
"""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from manywheel.deps.policy import Platform
from manywheel.elf.model import ElfFile
from manywheel.findings import Finding, error
from manywheel.wheel.filename import WheelName
from manywheel.wheel.zip.directory import parent_folders

PREFIX = "/<prefix>"
SCRIPTS = f"{PREFIX}/bin"
SCHEMES = ("purelib", "platlib", "scripts", "data", "headers")
ORIGIN = re.compile(r"\$(?:ORIGIN(?!\w)|\{ORIGIN\})")
PRELOAD_MODULE = "_manywheel_preload"  # repair generates it, to load other wheels' libraries at import
_PYTHON_FOLDER = f"{PREFIX}/lib/python"
_OTHER_TOKEN = re.compile(r"\$(?!ORIGIN|\{ORIGIN\})")
_TEST_FOLDER = re.compile(r"(^|/)tests?/")


@dataclass(frozen=True, eq=False)
class Binary:
    """An ELF file at a known place. Two binaries are equal only if they are the same object."""

    path: str  # where the loader finds it
    name: str  # what messages call it: its name in the wheel, or its real path on this machine
    elf: ElfFile

    @functools.cached_property
    def folder(self) -> str:
        """The folder that $ORIGIN stands for."""
        return posixpath.dirname(self.path)

    @functools.cached_property
    def file_name(self) -> str:
        """The last part of the path."""
        return posixpath.basename(self.path)

    @property
    def module_name(self) -> str:
        """The name, without its package, under which Python would try to import this file."""
        stem = self.file_name.partition(".")[0]
        return posixpath.basename(self.folder) if stem == "__init__" else stem

    @property
    def is_module(self) -> bool:
        """Whether it is an extension module: it defines the PyInit_ function that its name calls for."""
        return self.path.endswith(".so") and self.module_name in self.elf.python_modules

    @property
    def is_entry_point(self) -> bool:
        """Whether users import or run this binary directly: it is a script, or a module outside the tests."""
        # repair and auditwheel move a script to NAME.scripts/, and leave a launcher in its place.
        is_moved = self.name.partition("/")[0].endswith(".scripts")
        is_command = self.elf.is_program and (self.folder == SCRIPTS or is_moved)
        return is_command or (self.is_module and not is_test(self.name))

    @functools.cached_property
    def build_paths(self) -> list[str]:
        """For a binary in a wheel, the RPATH or RUNPATH entries that point at the build machine."""
        return [entry for entry in self.elf.search_path if entry and not is_portable(entry, self.folder)]


class Environment:
    """The folders of a virtual environment. Its Python version is known only if the wheel's tag fixes it."""

    def __init__(self, wheel: WheelName) -> None:
        self.site = f"{PREFIX}/lib/python{wheel.cpython or '<version>'}/site-packages"
        headers = f"{PREFIX}/include/site/python{wheel.cpython or '<version>'}/{wheel.distribution}"
        self._roots = {"scripts": SCRIPTS, "data": PREFIX, "headers": headers}

    def path_of(self, member_name: str) -> str:
        """Return the path at which an installer puts a member of the wheel."""
        if ".data/" not in member_name:
            return f"{self.site}/{member_name}"
        scheme, path = split_scheme(member_name)
        return f"{self._roots.get(scheme, self.site)}/{path}"

    def in_site(self, path: str) -> bool:
        """Tell whether an installed path is inside site-packages."""
        return is_within(path, self.site)


class Layout:
    """The installed files that the loader can search: each path with its binary, or None for other files."""

    def __init__(self, files: Mapping[str, Binary | None], libc: str = "glibc") -> None:
        self.files = files
        self.libc = libc  # decides whether glibc's or musl's search rules apply
        self._folders = parent_folders(files) | {SCRIPTS, f"{PREFIX}/lib"}
        self._followed: dict[tuple[str, str], str | None] = {}  # most binaries have the same few entries

    def has_folder(self, path: str) -> bool:
        """Tell whether this folder exists after the install."""
        return path in self._folders

    def follow(self, entry: str, origin: str) -> str | None:
        """Return the installed path that an RPATH entry leads to, or None if it leaves the environment.

        As on a real disk, `..` cannot pass through a folder that does not exist.
        """
        if (entry, origin) not in self._followed:
            self._followed[entry, origin] = self._walk(entry, origin) if ORIGIN.match(entry) else None
        return self._followed[entry, origin]

    def _walk(self, entry: str, origin: str) -> str | None:
        path = ""
        for part in expand_origin(entry, origin).split("/"):
            if part == "..":
                if path == PREFIX or path not in self._folders:
                    return None
                path = posixpath.dirname(path)
            elif part not in ("", "."):
                path = f"{path}/{part}"
        return path


class WheelLayout(Layout):
    """The layout of one installed wheel, with its binaries and an index of its libraries by name."""

    def __init__(
        self,
        environment: Environment,
        members: Iterable[tuple[str, ElfFile | None]],
        platform: Platform,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """Lay out the members. `aliases` maps each alias of a library to that library's member name."""
        self.environment = environment
        files: dict[str, Binary | None] = {}
        own: dict[str, Binary] = {}
        for name, elf in members:
            path = environment.path_of(name)
            files[path] = None
            if elf and platform.runs(elf):
                files[path] = own[name] = Binary(path, name, elf)
            elif elf and elf.target != platform.target and platform.libc == "glibc":
                # glibc skips a library for another processor, whereas any other file stops its search.
                files[path] = Binary(path, name, elf)
        for alias, real in (aliases or {}).items():
            files[environment.path_of(alias)] = own[alias] = own[real]
        super().__init__(files, platform.libc)

        self.binaries = list(dict.fromkeys(own.values()))  # those that the platform can load
        self.libraries: dict[str, list[Binary]] = {}  # by file name, or else by soname
        loadable = {name: b for name, b in own.items() if b.elf.is_dynamic and not b.elf.is_program}
        for name, library in loadable.items():
            self.libraries.setdefault(posixpath.basename(name), []).append(library)
        for library in loadable.values():
            self.libraries.setdefault(library.elf.soname, [library])


def split_scheme(member_name: str) -> tuple[str, str]:
    """Split `p-1.data/scripts/run` into `scripts` and `run`. Outside `.data` the scheme is empty."""
    top, slash, rest = member_name.partition("/")
    if not (slash and top.endswith(".data")):
        return "", member_name
    scheme, _, path = rest.partition("/")
    return scheme, path


def is_script(member_name: str) -> bool:
    """Tell whether installers put a member beside the environment's Python."""
    return ".data/scripts/" in member_name and split_scheme(member_name)[0] == "scripts"


def is_test(member_name: str) -> bool:
    """Tell whether a member is in a `test` or `tests` folder."""
    return bool(_TEST_FOLDER.search(member_name))


def is_within(path: str, folder: str) -> bool:
    """Tell whether a path is this folder, or is below it."""
    return path == folder or path.startswith(f"{folder}/")


def expand_origin(entry: str, origin: str) -> str:
    """Replace $ORIGIN in an RPATH entry with a folder."""
    return ORIGIN.sub(lambda _: origin, entry)


def voids_search_path(entry: str, libc: str) -> bool:
    """Tell whether this entry makes the loader ignore the whole RPATH, as musl does for tokens like $LIB."""
    return libc == "musl" and bool(_OTHER_TOKEN.search(entry))


def is_portable(entry: str, origin: str) -> bool:
    """Tell whether an RPATH entry stays inside the environment, wherever that is installed."""
    return bool(ORIGIN.match(entry)) and is_within(posixpath.normpath(expand_origin(entry, origin)), PREFIX)


def entry_between(origin: str, folder: str) -> str:
    """Return the $ORIGIN-relative RPATH entry that leads from one installed folder to another."""
    relative = posixpath.relpath(folder, origin)
    if origin.startswith(_PYTHON_FOLDER) and not folder.startswith(_PYTHON_FOLDER):
        # Go through the prefix, since site-packages may be under lib64 while data is under lib.
        relative = posixpath.join(posixpath.relpath(PREFIX, origin), folder.removeprefix(PREFIX).lstrip("/"))
    return "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"


def install_conflicts(names: Collection[str], environment: Environment) -> list[Finding]:
    """Report the members that an installer would refuse, or would write over each other."""
    findings = []
    installed: dict[str, str] = {}
    for name in names:
        scheme, path = split_scheme(name) if ".data/" in name else ("", name)
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            findings.append(error("bad-member-name", "is not a UTF-8 name", file=name, fix="rename the file"))
        elif scheme and (scheme not in SCHEMES or not path):
            cause = f"is in .data, but not in a folder that installers know: {', '.join(SCHEMES)}"
            findings.append(error("bad-member-name", cause, file=name, fix="correct the build"))
        elif (other := installed.setdefault(environment.path_of(name), name)) != name:
            findings.append(
                error("bad-member-name", f"installs over {other}", file=name, fix="ship only one of them")
            )
    # Compare installed paths, since names that differ in the archive may meet once .data is spread out.
    for path in sorted(installed.keys() & parent_folders(installed)):
        cause = "installs as a file where other members need a folder"
        findings.append(error("name-clash", cause, file=installed[path], fix="rename one of them"))
    return findings
