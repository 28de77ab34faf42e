"""Where a wheel's files land when it is installed, as paths in an imaginary environment."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from manywheel.elf.model import ElfFile
from manywheel.findings import Finding, error
from manywheel.wheel.filename import WheelName
from manywheel.wheel.zip.directory import parent_folders

PREFIX = "/<prefix>"
SCRIPTS = f"{PREFIX}/bin"
_PYTHON_FOLDER = f"{PREFIX}/lib/python"
SCHEMES = ("purelib", "platlib", "scripts", "data", "headers")
ORIGIN = re.compile(r"\$(?:ORIGIN(?!\w)|\{ORIGIN\})")
_OTHER_TOKEN = re.compile(r"\$(?!ORIGIN|\{ORIGIN\})")


@dataclass(frozen=True, eq=False)
class Binary:
    path: str  # where the loader finds it
    name: str  # what people call it: its name in the wheel, or its place on this machine
    elf: ElfFile

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def file_name(self) -> str:
        return posixpath.basename(self.path)


def split_scheme(member_name: str) -> tuple[str, str]:
    """`p-1.data/scripts/run` gives `scripts` and `run`. Outside `.data` the scheme is empty."""
    top, slash, rest = member_name.partition("/")
    if not (slash and top.endswith(".data")):
        return "", member_name
    scheme, _, path = rest.partition("/")
    return scheme, path


class Environment:
    """The folders of a virtual environment. Its Python version is known only if the wheel fixes it."""

    def __init__(self, wheel: WheelName) -> None:
        self.site = f"{PREFIX}/lib/python{wheel.cpython or '<version>'}/site-packages"
        headers = f"{PREFIX}/include/site/python{wheel.cpython or '<version>'}/{wheel.distribution}"
        self._roots = {"scripts": SCRIPTS, "data": PREFIX, "headers": headers}

    def path_of(self, member_name: str) -> str:
        if ".data/" not in member_name:
            return f"{self.site}/{member_name}"
        scheme, path = split_scheme(member_name)
        return f"{self._roots.get(scheme, self.site)}/{path}"

    def in_site(self, path: str) -> bool:
        return is_within(path, self.site)


class Layout:
    """Installed paths, each with its binary, or None for any other file."""

    def __init__(self, files: Mapping[str, Binary | None], libc: str = "glibc") -> None:
        self.files = files
        self.libc = libc  # whose loader searches it
        self._folders = parent_folders(files) | {SCRIPTS, f"{PREFIX}/lib"}

    def has_folder(self, path: str) -> bool:
        return path in self._folders

    def follow(self, entry: str, origin: str) -> str | None:
        """The installed path that a search path entry leads to, if a real walk would get there."""
        if not ORIGIN.match(entry):
            return None
        path = ""
        for part in expand_origin(entry, origin).split("/"):
            if part == "..":
                if path == PREFIX or path not in self._folders:
                    return None
                path = posixpath.dirname(path)
            elif part not in ("", "."):
                path = f"{path}/{part}"
        return path


def expand_origin(entry: str, origin: str) -> str:
    return ORIGIN.sub(lambda _: origin, entry)


def voids_search_path(entry: str, libc: str) -> bool:
    """musl drops a file's whole search path if any entry has a token other than $ORIGIN."""
    return libc == "musl" and bool(_OTHER_TOKEN.search(entry))


def is_portable(entry: str, origin: str) -> bool:
    """Whether a search path entry stays inside the environment, wherever that is."""
    return bool(ORIGIN.match(entry)) and is_within(posixpath.normpath(expand_origin(entry, origin)), PREFIX)


def entry_between(origin: str, folder: str) -> str:
    relative = posixpath.relpath(folder, origin)
    if origin.startswith(_PYTHON_FOLDER) and not folder.startswith(_PYTHON_FOLDER):
        # By way of the prefix, since site-packages may be under lib64 while data is under lib.
        relative = posixpath.join(posixpath.relpath(PREFIX, origin), folder.removeprefix(PREFIX).lstrip("/"))
    return "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def install_conflicts(names: Collection[str], environment: Environment) -> list[Finding]:
    """What an installer would refuse, among all the files to be written."""
    findings = []
    installed: dict[str, str] = {}
    for name in names:
        scheme, path = split_scheme(name)
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            findings.append(error("bad-member-name", "is not a UTF-8 name", file=name, fix="rename the file"))
        elif scheme and (scheme not in SCHEMES or not path):
            cause = f"is in no folder that installers know: {', '.join(SCHEMES)}"
            findings.append(error("bad-member-name", cause, file=name, fix="correct the build"))
        elif (other := installed.setdefault(environment.path_of(name), name)) != name:
            findings.append(
                error("bad-member-name", f"installs over {other}", file=name, fix="ship only one")
            )
    # By installed path, since names that differ in the archive may meet when .data is spread out.
    for path in sorted(installed.keys() & parent_folders(installed)):
        cause = "installs as a file where other members need a folder"
        findings.append(error("name-clash", cause, file=installed[path], fix="rename one of them"))
    return findings
