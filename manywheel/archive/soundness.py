"""What makes a ZIP's members unfit to install, or too costly to read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from manywheel import limits
from manywheel.archive import zipformat as zf
from manywheel.archive.zipformat import Member
from manywheel.errors import InputError
from manywheel.findings import Finding, error

REBUILD = "build or download the wheel again"
_LONGEST_PATH = 4095  # Linux opens no longer one
_BEST_DEFLATE_RATIO = 1032  # 258 bytes from two bits
_RECORD_ROW = 200  # all of a row but its name, with the longest hash


def demand_soundness(members: list[Member], directory_start: int) -> None:
    _enforce_name_limits(members)
    problems = name_problems(member.name for member in members)
    problems += storage_problems(sorted(members, key=lambda member: member.offset), directory_start)
    if problems:
        raise InputError(*problems)
    _enforce_size_limits(members, directory_start)


def _enforce_name_limits(members: list[Member]) -> None:
    if deepest := max(members, key=lambda member: member.name.count("/"), default=None):
        limits.enforce("folder-depth", deepest.name.count("/"), deepest.name[:200])


def _enforce_size_limits(members: list[Member], stored_size: int) -> None:
    """On the declared sizes: reading a member stops as soon as it passes its own."""
    unpacked_size = sum(member.size for member in members)
    limits.enforce("unpacked-size", unpacked_size)
    if unpacked_size > limits.RATIO_APPLIES_ABOVE:
        limits.enforce("expansion-ratio", unpacked_size // stored_size)
    true_record = sum(len(member.name) + _RECORD_ROW for member in members)
    for member in members:
        if member.name.count("/") == 1:
            if member.name.endswith((".dist-info/METADATA", ".dist-info/WHEEL")):
                limits.enforce("metadata-size", member.size, member.name)
            elif member.name.endswith(".dist-info/RECORD"):
                limits.enforce("metadata-size", member.size, member.name, allowance=true_record)


def name_problems(names: Iterable[str]) -> list[Finding]:
    causes = []
    files: set[str] = set()
    for name in names:
        if name.startswith("/") or (".." in name and ".." in name.replace("\\", "/").split("/")):
            causes.append((name, "would be installed outside the environment"))
        elif name in ("", ".") or "\0" in name:
            causes.append((name, "is not a legal file name"))
        elif len(name) > _LONGEST_PATH:
            causes.append((name[:200], f"starts a name of {len(name)} characters, which Linux cannot open"))
            continue
        elif name in files:
            causes.append((name, "is in the wheel twice, and installers disagree on which copy wins"))
        files.add(name)
    causes += [(name, "is both a file and a folder") for name in sorted(files & parent_folders(files))]
    return [error("bad-member-name", cause, file=name, fix="correct the build") for name, cause in causes]


def parent_folders(paths: Iterable[str]) -> set[str]:
    """Every folder above any of the paths."""
    folders: set[str] = set()
    for path in paths:
        folder = path.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def storage_problems(in_order: Iterable[Member], directory_start: int) -> Iterator[Finding]:
    """`in_order` rises by offset."""
    for member, following in itertools.pairwise(itertools.chain(in_order, [None])):
        assert member
        if cause := _storage_fault(member, following.offset if following else directory_start):
            yield error("bad-archive", cause, file=member.name, fix=REBUILD)


def _storage_fault(member: Member, end: int) -> str:
    if member.method not in (zf.STORED, zf.DEFLATED):
        return f"uses compression method {member.method}; wheels are stored or deflated"
    if member.offset + zf.LOCAL_HEADER.size + len(member.raw_name) + member.compressed_size > end:
        return "overlaps what follows it in the ZIP"
    if member.size > member.compressed_size * (_BEST_DEFLATE_RATIO if member.method == zf.DEFLATED else 1):
        return f"declares {member.size} bytes, which its {member.compressed_size} cannot unpack to"
    return ""
