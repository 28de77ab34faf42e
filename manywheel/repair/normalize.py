"""Put the input's own files into a form that installs well: no symbolic links, and no binaries in purelib."""

from __future__ import annotations

import bisect
import codecs
import posixpath
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from manywheel import limits
from manywheel.check.rules.files import damaged_elf
from manywheel.deps.layout import is_script, split_scheme
from manywheel.deps.names import Globs
from manywheel.deps.policy import Platform, foreign_binaries
from manywheel.findings import Finding, error, note, warning
from manywheel.repair.plan import PLAIN, Files, PlannedFile, Stream
from manywheel.wheel.metadata import TEXT_FILES
from manywheel.wheel.scan import UNLISTED_IN_RECORD, Inventory, WheelFile, damage_of
from manywheel.wheel.scripts import builders_python, for_users_python

_MOST_LINKS = 40

_Members = Mapping[str, WheelFile]


class Normalized(NamedTuple):
    """The input's files, ready for the other steps of planning."""

    files: Files
    aliases: Mapping[str, str]  # maps each copy of a library to the original, by member name
    findings: Sequence[Finding]


def normalize(
    inventory: Inventory, platform: Platform | None, excluded: Globs, stream: Stream, *, keep_copies: bool
) -> Normalized:
    """Replace links and faulty headers, move binaries out of purelib, and find copies of libraries."""
    regenerated = {f"{inventory.identity.dist_info}/{name}" for name in UNLISTED_IN_RECORD}
    findings = [
        warning("record", cause, file=name, fix="nothing to do: a correct RECORD is written")
        for name, cause in inventory.record_faults
    ]
    findings += [
        warning("signature-dropped", "signs the old RECORD, so it is left out", file=name)
        for name in sorted(regenerated & inventory.files.keys())
        if not name.endswith("/RECORD")
    ]
    members, broken_links = _without_links({n: f for n, f in inventory.files.items() if n not in regenerated})
    members, in_purelib = _out_of_purelib(members)
    findings += [*broken_links, *in_purelib]
    if platform:
        findings += foreign_binaries({name: f.elf for name, f in members.items() if f.elf}, platform)
    files = {}
    for name, file in members.items():
        runs = bool(file.elf and platform and platform.runs(file.elf))
        permissions = (file.member.mode & 0o777 or PLAIN) | 0o400
        files[name] = PlannedFile(file, permissions, file.elf if runs else None)
        if damage := damaged_elf(name, file, excluded):
            findings.append(damage)
    for name, mended, finding in list(_mended_texts(files, inventory.identity.dist_info, stream)):
        files[name] = mended
        findings.append(finding)
    aliases = {} if keep_copies else _copies({name: members[name] for name, f in files.items() if f.elf})
    for alias, real in aliases.items():
        real_name = posixpath.basename(real)
        cause = f"is a copy of {real_name}, so it becomes a small alias library that loads the original"
        fix = f"projects that link to it need -l:{real_name}; --keep-copies leaves it as it is"
        findings.append(warning("library-alias", cause, file=alias, fix=fix))
    return Normalized(files, aliases, findings)


def is_damaged(name: str, file: PlannedFile) -> bool:
    """Tell whether a member of the input looks like an ELF file, but cannot be read as one."""
    return isinstance(file.source, WheelFile) and damage_of(name, file.source) is not None


def _mended_texts(files: Files, dist_info: str, stream: Stream) -> Iterator[tuple[str, PlannedFile, Finding]]:
    """Take byte-order marks out of the metadata, and make each script start on users' machines."""
    texts = {f"{dist_info}/{name}" for name in TEXT_FILES}
    for name, file in files.items():
        if name not in texts and (file.elf or not is_script(name)):
            continue
        start = next(iter(stream(file)), b"")
        is_small = file.size <= limits.value("metadata-size")
        if name in texts:
            if start.startswith(codecs.BOM_UTF8) and is_small:
                mended = PlannedFile(b"".join(stream(file)).removeprefix(codecs.BOM_UTF8), file.permissions)
                yield name, mended, note("bad-encoding", "its byte-order mark is removed", file=name)
        elif for_users_python(start) != start and is_small:
            mended = PlannedFile(for_users_python(b"".join(stream(file))), file.permissions | 0o111)
            cause = f"now starts with #!python, and not {builders_python(start)}"
            yield name, mended, note("script-header", cause, file=name)
        elif start.startswith(b"#!") and not file.permissions & 0o111:
            mended = replace(file, permissions=file.permissions | 0o111)
            yield name, mended, note("not-executable", "is given its execute bit", file=name)


def _without_links(files: _Members) -> tuple[_Members, list[Finding]]:
    """Replace each symbolic link with the files that it points to, since installers write it as text."""
    if not any(file.member.is_symlink for file in files.values()):
        return files, []
    tree = _LinkTree(files)
    plain, findings = {}, []
    for name, file in files.items():
        found = dict(tree.contents(name)) if file.member.is_symlink else {name: file}
        plain.update(found)
        if not found:
            cause = f"is a link to {file.link_target}, which is not in the wheel"
            findings.append(error("broken-link", cause, file=name, fix="ship the file itself"))
    limits.enforce("unpacked-size", sum(file.member.size for file in plain.values()))
    return plain, findings


def _out_of_purelib(files: _Members) -> tuple[_Members, list[Finding]]:
    """Move all of purelib to the wheel's root if it holds a binary.

    Some systems keep purelib apart from platlib, and then no $ORIGIN path could lead from one to the other.
    """
    binaries = (name for name, file in files.items() if file.elf and split_scheme(name)[0] == "purelib")
    if (binary := next(binaries, None)) is None:
        return files, []
    moved = {}
    for name, file in files.items():
        scheme, path = split_scheme(name)
        moved[path if scheme == "purelib" and path not in files else name] = file
    cause = "is a binary in purelib, so all of purelib moves to the wheel's root"
    return moved, [
        warning("binary-in-purelib", cause, file=binary, fix="have the build backend install it into platlib")
    ]


def _copies(binaries: _Members) -> dict[str, str]:
    """Map each copy of a library, or link to it, to the original.

    If the copies stayed separate files, each would be loaded with its own global variables.
    """
    groups: dict[tuple[str, bytes], list[str]] = defaultdict(list)
    for name, file in binaries.items():
        elf = file.elf
        if elf and elf.is_dynamic and not elf.is_program and not elf.python_modules:
            groups[posixpath.dirname(file.member.name), file.sha256].append(name)
    aliases = {}
    for names in groups.values():
        elf = binaries[names[0]].elf
        soname = elf.soname if elf else ""
        real = max(
            names, key=lambda n: (posixpath.basename(n) == soname, binaries[n].member.name == n, len(n), n)
        )
        for name in names:
            file_name, real_name = posixpath.basename(name), posixpath.basename(real)
            # Copies under unrelated names may be meant as separate instances.
            is_related = file_name.partition(".")[0] == real_name.partition(".")[0]
            if file_name != real_name and (is_related or binaries[name].member is binaries[real].member):
                aliases[name] = real
    return aliases


class _LinkTree:
    """Follows symbolic links among a wheel's members, within the limits on input."""

    def __init__(self, files: _Members) -> None:
        self._files = files
        self._position = {name: at for at, name in enumerate(files)}
        self._sorted = sorted(files)
        self._targets: dict[str, str | None] = {}
        self._names_made = 0  # links to folders of links multiply, so a few members can stand for billions

    def contents(self, link: str) -> Iterator[tuple[str, WheelFile]]:
        """Yield each file at or below the link, with the name that it has through the link."""
        waiting: list[tuple[str, str, tuple[str, ...]]] = [(link, link, ())]
        while waiting:
            name, member, entered = waiting.pop()
            real = self._target(member) if self._files[member].member.is_symlink else member
            if real is not None and real in self._files:
                yield name, self._files[real]
            elif real is not None and real not in entered:
                limits.enforce("folder-depth", name.count("/") + 1, link, at_least=True)
                inside = self._below(real)
                self._names_made += len(inside)
                limits.enforce("members", self._names_made, link, at_least=True)
                entered = (*entered, real)
                waiting += [(name + other.removeprefix(real), other, entered) for other in reversed(inside)]

    def _below(self, folder: str) -> list[str]:
        """List the members below a folder, in the wheel's order."""
        start, end = (bisect.bisect_left(self._sorted, folder + mark) for mark in "/0")  # "0" follows "/"
        return sorted(self._sorted[start:end], key=self._position.__getitem__)

    def _target(self, link: str) -> str | None:
        if link not in self._targets:
            self._targets[link] = self._follow(link)
        return self._targets[link]

    def _follow(self, link: str) -> str | None:
        walked, ahead, hops = "", deque(link.split("/")), 0
        while ahead:
            walked = posixpath.normpath(posixpath.join(walked, ahead.popleft()))
            if walked.count("/") > limits.value("folder-depth"):
                return None
            if walked in self._files and self._files[walked].member.is_symlink:
                target, hops = self._files[walked].link_target, hops + 1
                if not target or target.startswith("/") or hops > _MOST_LINKS:
                    return None
                walked = posixpath.dirname(walked)
                ahead.extendleft(reversed(target.split("/")))
        return walked
