"""A wheel as immutable facts, gathered in one pass that also checks every CRC and hash."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from manywheel.archive.headers import Headers
from manywheel.archive.reader import PLAIN_WINDOW, ZipReader
from manywheel.archive.record import encode_digest, parse_record
from manywheel.archive.view import MemberView
from manywheel.archive.wheelname import WheelName
from manywheel.archive.zipformat import Member
from manywheel.cores import run_all
from manywheel.device.code import DeviceCode
from manywheel.device.reader import read_device_code
from manywheel.device.sniffer import Sniffer
from manywheel.elf.facts import ElfFile
from manywheel.elf.image import MAGIC, ByteSource, BytesSource, DamagedElfError
from manywheel.elf.reader import Symbols, read_elf
from manywheel.errors import InputError
from manywheel.progress import SILENT, Progress

UNLISTED_IN_RECORD = ("RECORD", "RECORD.jws", "RECORD.p7s")
_LIBRARY_NAME = re.compile(r".*\.so(\.\d+)*")
_MODULE_NAME = re.compile(r".*\.(cpython-[\w-]+|pypy[\w-]+|abi3t?)\.so")
_LONGEST_LINK = 4096
_BATCH_MEMBERS = 200


class WheelFile(NamedTuple):
    member: Member
    sha256: bytes
    elf: ElfFile | None = None
    damage: str = ""  # why something that starts like an ELF file could not be read as one
    link_target: str | None = None
    device_code: DeviceCode | None = None


@dataclass(frozen=True)
class Identity:
    """What a wheel says about itself."""

    name: WheelName
    dist_info: str
    metadata: Headers
    wheel: Headers


@dataclass(frozen=True)
class Inventory:
    identity: Identity
    files: Mapping[str, WheelFile]
    record_faults: tuple[tuple[str, str], ...]  # member and cause


class Damage(NamedTuple):
    cause: str
    matters: bool  # it is named or marked like something that gets loaded, not like test data


def damage_of(name: str, file: WheelFile) -> Damage | None:
    if not file.damage and (file.elf or not name.endswith(".so") or not _MODULE_NAME.fullmatch(name)):
        return None
    matters = _LIBRARY_NAME.fullmatch(name) or file.member.mode & 0o111 or ".data/scripts/" in name
    return Damage(f"is a damaged ELF file: {file.damage or 'it does not start like one'}", bool(matters))


def parse_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def requirements(metadata: Headers) -> list[Requirement]:
    """Those that parse."""
    return [parsed for text in metadata.values("Requires-Dist") if (parsed := parse_requirement(text))]


def read_identity(reader: ZipReader) -> Identity:
    name = WheelName.parse(reader.path.name)
    members = {member.name: member for member in reader.members if ".dist-info/" in member.name}
    folders = sorted({top for path in members if (top := path.partition("/")[0]).endswith(".dist-info")})
    if len(folders) != 1:
        found = (
            f"{len(folders)} .dist-info folders ({', '.join(folders)})" if folders else "no .dist-info folder"
        )
        raise InputError.of("not-a-wheel", f"has {found}; a wheel has exactly one")

    def headers(file: str, *required: str) -> Headers:
        path = f"{folders[0]}/{file}"
        if path not in members:
            raise InputError.of("not-a-wheel", "is missing", file=path)
        parsed = Headers.parse(reader.read(members[path]))
        if missing := [key for key in required if not parsed.first(key)]:
            raise InputError.of("not-a-wheel", f"has no {' and no '.join(missing)} field", file=path)
        return parsed

    identity = Identity(
        name, folders[0], headers("METADATA", "Name", "Version"), headers("WHEEL", "Wheel-Version")
    )
    if (version := identity.wheel.first("Wheel-Version")).partition(".")[0] != "1":
        raise InputError.of("not-a-wheel", f"is in wheel format {version}; only 1.x is known")
    if canonicalize_name(project := identity.metadata.first("Name")) != canonicalize_name(name.distribution):
        cause = f"the file name says {name.distribution}, but METADATA says {project}"
        raise InputError.of("bad-file-name", cause, fix="give the file its original name back")
    if not canonicalize_name(folders[0]).startswith(f"{canonicalize_name(project)}-"):
        raise InputError.of("not-a-wheel", f"is not named after the project, {project}", file=folders[0])
    return identity


def take_inventory(
    reader: ZipReader, threads: int, progress: Progress = SILENT, *, symbols: Symbols = "imports"
) -> Inventory:
    identity = read_identity(reader)
    progress.stage("reading", sum(member.size for member in reader.members))
    files = scan_members(reader, reader.members, threads, progress, symbols=symbols)
    return Inventory(identity, files, tuple(_record_faults(reader, identity.dist_info, files)))


def scan_members(
    reader: ZipReader,
    members: Sequence[Member],
    threads: int,
    progress: Progress,
    *,
    symbols: Symbols = "imports",
) -> dict[str, WheelFile]:
    def scan_batch(batch: list[Member]) -> list[WheelFile]:
        return [_scan(reader, member, progress, symbols) for member in batch]

    scanned = {
        file.member.name: file for batch in run_all(scan_batch, _batches(members), threads) for file in batch
    }
    return {member.name: scanned[member.name] for member in members}


def _batches(members: Sequence[Member]) -> list[list[Member]]:
    """Largest first, so that the longest job is not the last to start; small ones share a task."""
    ordered = sorted(members, key=lambda member: -member.size)
    large = sum(member.size > PLAIN_WINDOW // 16 for member in ordered)
    small = [ordered[at : at + _BATCH_MEMBERS] for at in range(large, len(ordered), _BATCH_MEMBERS)]
    return [[member] for member in ordered[:large]] + small


def _scan(reader: ZipReader, member: Member, progress: Progress, symbols: Symbols) -> WheelFile:
    source: ByteSource
    sniffer = None
    if member.size <= PLAIN_WINDOW:
        content = reader.read(member)
        digest = hashlib.sha256(content)
        progress.advance(member.size)
        if member.is_symlink and member.size <= _LONGEST_LINK:
            return WheelFile(member, digest.digest(), link_target=content.decode(errors="replace"))
        if not content.startswith(MAGIC):
            return WheelFile(member, digest.digest())
        source = BytesSource(content)
    else:
        source = view = MemberView(reader, member)
        digest = hashlib.sha256()
        offset = 0
        for window in view.stream():
            if not offset and window.startswith(MAGIC):
                sniffer = Sniffer()
            if sniffer:
                sniffer.feed(offset, window)
            offset += len(window)
            digest.update(window)
            progress.advance(len(window))
    try:
        elf = read_elf(source, symbols=symbols)
    except DamagedElfError as damage:
        return WheelFile(member, digest.digest(), damage=str(damage))
    code = device_code_of(sniffer.over(source) if sniffer else source, elf) if elf else None
    return WheelFile(member, digest.digest(), elf, device_code=code)


def device_code_of(source: ByteSource, elf: ElfFile) -> DeviceCode | None:
    return read_device_code(source, elf.section_spans)


def _record_faults(
    reader: ZipReader, dist_info: str, files: Mapping[str, WheelFile]
) -> Iterator[tuple[str, str]]:
    record = f"{dist_info}/RECORD"
    if record not in files:
        yield record, "is missing"
        return
    try:
        listed = parse_record(reader.read(files[record].member))
    except ValueError as problem:
        yield record, f"cannot be read: {problem}"
        return
    exempt = {f"{dist_info}/{name}" for name in UNLISTED_IN_RECORD}
    for name in itertools.filterfalse(files.__contains__, listed):
        yield name, "is listed in RECORD, but is not a file in the wheel"
    for name in itertools.filterfalse(exempt.__contains__, files):
        if name not in listed:
            yield name, "is not listed in RECORD"
        elif cause := _mismatch(reader, files[name], *listed[name]):
            yield name, cause


def _mismatch(reader: ZipReader, file: WheelFile, listed_hash: str, listed_size: str) -> str:
    algorithm, _, expected = listed_hash.partition("=")
    if algorithm == "sha256":
        actual = file.sha256
    elif algorithm in ("sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"):
        digest = hashlib.new(algorithm)
        for window in reader.stream(file.member):
            digest.update(window)
        actual = digest.digest()
    else:
        return "has no hash in RECORD that is SHA-256 or stronger"
    if encode_digest(actual) != expected:
        return "does not match its hash in RECORD"
    return "" if listed_size in ("", str(file.member.size)) else "does not match its size in RECORD"
