"""Read a wheel in one pass, without unpacking it: check every CRC and hash, and parse every ELF file."""

from __future__ import annotations

import functools
import hashlib
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from manywheel.elf.image import MAGIC, ByteSource, BytesSource, DamagedElfError
from manywheel.elf.model import ElfFile
from manywheel.elf.read import Symbols, read_elf
from manywheel.errors import InputError
from manywheel.gpucode.loose import MAGICS, read_loose_code
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.read import Sniffer, read_device_code
from manywheel.limits import LimitError
from manywheel.progress import SILENT, Progress
from manywheel.text import decode
from manywheel.threads import Workers, release_free_memory
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import Headers, encode_digest, record_rows
from manywheel.wheel.zip.deflate import Checkpoint
from manywheel.wheel.zip.directory import Member
from manywheel.wheel.zip.reader import PLAIN_WINDOW, MemberView, ZipReader, thin_checkpoints

UNLISTED_IN_RECORD = ("RECORD", "RECORD.jws", "RECORD.p7s")
_LIBRARY_NAME = re.compile(r".*\.so(\.\d+)*")
_MODULE_NAME = re.compile(r".*\.(cpython-[\w-]+|pypy[\w-]+|abi3t?)\.so")
_MOST_BRACKETS = 100
_CACHED_REQUIREMENTS = 1 << 16  # above the default limit on the fields of one METADATA file
_LONGEST_LINK = 4096
_TINY = 8 << 10  # below this size, Python's overhead for a member outweighs inflating it
_SMALL_MEMBERS_IN_A_JOB = 50
_LARGE_TABLES_FROM = 16 << 20
_KEPT_BY_ONE, _KEPT_BY_ALL = 8 << 20, 16 << 20  # cached bytes per member end: one thread, all threads
_MOST_CHECKPOINTS = 400  # for the whole wheel; each takes 32 KiB


class WheelFile(NamedTuple):
    """One file in a wheel, with what the scan learned about it."""

    member: Member
    sha256: bytes
    elf: ElfFile | None = None
    damage: str = ""  # why something that starts like an ELF file could not be read as one
    link_target: str | None = None
    device_code: DeviceCode | None = None
    # These let an edit read parts of a large binary without inflating all of it.
    checkpoints: tuple[Checkpoint, ...] = ()


@dataclass(frozen=True)
class Identity:
    """A wheel's file name, its .dist-info folder, and its METADATA and WHEEL files."""

    name: WheelName
    dist_info: str
    metadata: Headers
    wheel: Headers


@dataclass(frozen=True)
class Inventory:
    """Everything that one pass over a wheel finds."""

    identity: Identity
    files: Mapping[str, WheelFile]
    record_faults: tuple[tuple[str, str], ...]  # each member that disagrees with RECORD, and how


class Damage(NamedTuple):
    """Why a file is not a usable ELF file, and whether that will affect users."""

    cause: str
    matters: bool  # it looks like a library or a program, and not like test data


def take_inventory(
    reader: ZipReader, threads: int, progress: Progress = SILENT, *, symbols: Symbols = "imports"
) -> Inventory:
    """Read a whole wheel and compare it with its RECORD. `symbols` is passed on to `read_elf`."""
    identity = read_identity(reader)
    progress.stage("reading", sum(member.size for member in reader.members))
    files = scan_members(reader, reader.members, threads, progress, symbols=symbols)
    return Inventory(identity, files, tuple(_record_faults(reader, identity.dist_info, files)))


def read_identity(reader: ZipReader) -> Identity:
    """Read a wheel's name, METADATA and WHEEL. Raise InputError if they are missing or disagree."""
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
        raise InputError.of("not-a-wheel", f"is in wheel format {version}; only 1.x is supported")
    if canonicalize_name(project := identity.metadata.first("Name")) != canonicalize_name(name.distribution):
        cause = f"the file name says {name.distribution}, but METADATA says {project}"
        raise InputError.of("bad-file-name", cause, fix="give the file its original name back")
    if not canonicalize_name(folders[0]).startswith(f"{canonicalize_name(project)}-"):
        raise InputError.of("not-a-wheel", f"is not named after the project, {project}", file=folders[0])
    return identity


def scan_members(
    reader: ZipReader,
    members: Sequence[Member],
    threads: int,
    progress: Progress,
    *,
    symbols: Symbols = "imports",
) -> dict[str, WheelFile]:
    """Hash these members and parse the ELF files among them, on several threads."""
    with Workers(threads) as workers:
        scanner = _Scanner(reader, members, workers, progress, symbols)
        batches = workers.run_all(scanner.scan, _batches(members))
    release_free_memory()
    scanned = {file.member.name: file for batch in batches for file in batch}
    return {member.name: scanned[member.name] for member in members}


def damage_of(name: str, file: WheelFile) -> Damage | None:
    """Return why a file that should be an ELF file cannot be read as one, or None if nothing is wrong."""
    if not file.damage and (file.elf or not name.endswith(".so") or not _MODULE_NAME.fullmatch(name)):
        return None
    matters = _LIBRARY_NAME.fullmatch(name) or file.member.mode & 0o111 or ".data/scripts/" in name
    why = file.damage or "it has no ELF header, and may be left over from a build for another system"
    return Damage(f"is a damaged ELF file: {why}", bool(matters))


def device_code_of(source: ByteSource, elf: ElfFile) -> DeviceCode | None:
    """Return the GPU code in an ELF file, or None if it has none."""
    return read_device_code(source, elf.section_spans)


def requirements(metadata: Headers) -> list[Requirement]:
    """Return the Requires-Dist entries, leaving out any that are invalid."""
    return [parsed for text in metadata.values("Requires-Dist") if (parsed := parse_requirement(text))]


@functools.lru_cache(maxsize=_CACHED_REQUIREMENTS)
def parse_requirement(text: str) -> Requirement | None:
    """Parse a requirement, or return None if it is invalid.

    Results are cached and shared, so copy one before changing it.
    """
    if text.count("(") > _MOST_BRACKETS:  # older releases of packaging would overflow the stack
        return None
    try:
        return Requirement(text)
    except (InvalidRequirement, SyntaxError):  # packaging may raise SyntaxError for a bad marker string
        return None


def _batches(members: Sequence[Member]) -> list[list[Member]]:
    """Group the members into tasks, slowest first, so that no slow task is left to run alone at the end.

    Tiny members share one task. Their time is spent in Python code, so several tasks would only compete for
    the GIL.
    """
    in_order = sorted(members, key=lambda member: member.offset)
    small = [member for member in in_order if _TINY < member.size <= PLAIN_WINDOW]
    batches = [[member] for member in in_order if member.size > PLAIN_WINDOW]
    batches += [
        small[at : at + _SMALL_MEMBERS_IN_A_JOB] for at in range(0, len(small), _SMALL_MEMBERS_IN_A_JOB)
    ]
    batches.append([member for member in in_order if member.size <= _TINY])
    return sorted(filter(None, batches), key=_cost, reverse=True)


def _cost(members: Sequence[Member]) -> int:
    return sum(member.size for member in members) + len(members) * _TINY


class _Scanner:
    """Scans batches of members. All threads share one instance."""

    def __init__(
        self,
        reader: ZipReader,
        members: Sequence[Member],
        workers: Workers,
        progress: Progress,
        symbols: Symbols,
    ) -> None:
        self._reader = reader
        self._workers = workers
        self._progress = progress
        self._symbols = symbols
        self._total_cost = _cost(members)
        self._tables_lock = threading.Lock()

    def scan(self, batch: list[Member]) -> list[WheelFile]:
        if batch[0].size > PLAIN_WINDOW:
            return [self._scan_large(batch[0])]
        contents = self._workers.until_closed(self._reader.read_each(batch))
        files = list(map(self._scan_small, batch, contents))
        self._progress.advance(sum(member.size for member in batch))
        return files

    def _scan_small(self, member: Member, content: bytes) -> WheelFile:
        file = WheelFile(member, hashlib.sha256(content).digest())
        if member.is_symlink and member.size <= _LONGEST_LINK:
            return file._replace(link_target=decode(content))
        if content.startswith(MAGICS):
            return file._replace(device_code=read_loose_code(BytesSource(content)))
        return self._with_elf(file, BytesSource(content), None) if content.startswith(MAGIC) else file

    def _scan_large(self, member: Member) -> WheelFile:
        view = MemberView(self._reader, member, min(_KEPT_BY_ONE, _KEPT_BY_ALL // self._workers.count))
        digest = hashlib.sha256()
        sniffer, is_gpu_code = None, False
        offset = 0
        for window in self._workers.paced(view.stream(), member.size / self._total_cost):
            if not offset and window.startswith(MAGIC):
                sniffer = Sniffer()
            is_gpu_code |= not offset and window.startswith(MAGICS)
            if sniffer:
                sniffer.feed(offset, window)
            offset += len(window)
            digest.update(window)
            self._progress.advance(len(window))
        file = WheelFile(member, digest.digest())
        if not sniffer:
            return file._replace(device_code=read_loose_code(view)) if is_gpu_code else file
        file = file._replace(
            checkpoints=thin_checkpoints(view.checkpoints, self._total_cost // _MOST_CHECKPOINTS)
        )
        if member.size < _LARGE_TABLES_FROM:
            return self._with_elf(file, view, sniffer)
        with self._tables_lock:  # large symbol tables take tens of megabytes, and hold the GIL anyway
            return self._with_elf(file, view, sniffer)

    def _with_elf(self, file: WheelFile, source: ByteSource, sniffer: Sniffer | None) -> WheelFile:
        try:
            elf = read_elf(source, symbols=self._symbols)
            code = (
                device_code_of(sniffer.over(source) if sniffer else source, elf)
                if elf
                else read_loose_code(source)
            )
        except DamagedElfError as damage:
            return file._replace(damage=str(damage))
        except LimitError as problem:
            raise problem.about(file.member.name) from None
        return file._replace(elf=elf, device_code=code)


def _record_faults(
    reader: ZipReader, dist_info: str, files: Mapping[str, WheelFile]
) -> Iterator[tuple[str, str]]:
    """Yield each member that disagrees with RECORD, and how."""
    record = f"{dist_info}/RECORD"
    if record not in files:
        yield record, "is missing"
        return
    exempt = {f"{dist_info}/{name}" for name in UNLISTED_IN_RECORD}
    unlisted = "is not listed in RECORD"
    causes = {name: unlisted for name in files if name not in exempt}
    absent = {}
    try:
        for name, digest, size in record_rows(reader.read(files[record].member)):
            if name not in files:
                absent[name] = "is listed in RECORD, but is not a file in the wheel"
            elif name in exempt:
                continue
            elif causes[name] == unlisted or digest.startswith("sha256="):
                causes[name] = _mismatch(reader, files[name], digest, size)
            else:  # checking a hash other than SHA-256 would inflate the member again for each repeated row
                causes[name] = "is listed in RECORD more than once"
    except ValueError as problem:
        yield record, f"cannot be read: {problem}"
        return
    yield from absent.items()
    yield from ((name, cause) for name, cause in causes.items() if cause)


def _mismatch(reader: ZipReader, file: WheelFile, listed_hash: str, listed_size: str) -> str:
    """Return how a file differs from its row in RECORD, or "" if it matches."""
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
        if expected.lower() == actual.hex():
            return "has a hexadecimal hash in RECORD, which requires URL-safe base64"
        return "does not match its hash in RECORD"
    return "" if listed_size in ("", str(file.member.size)) else "does not match its size in RECORD"
