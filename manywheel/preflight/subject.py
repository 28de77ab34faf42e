"""What is being tested, as a wheel file or an installed distribution describes itself."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from manywheel.errors import InputError, UntestableError
from manywheel.preflight.contents import Contents, Distribution
from manywheel.preflight.interpreter import Interpreter
from manywheel.wheel import scan
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import Headers, parse_record
from manywheel.wheel.zip.reader import ZipReader


@dataclass(frozen=True)
class Subject:
    name: WheelName
    metadata: Headers
    hashes: Mapping[str, str]  # from RECORD, of the files that are installed unchanged and in place

    @property
    def label(self) -> str:
        return self.name.version.partition("+")[2].lower()

    @property
    def project(self) -> str:
        return canonicalize_name(self.name.distribution)

    @property
    def requirements(self) -> list[Requirement]:
        return scan.requirements(self.metadata)

    @property
    def requires(self) -> frozenset[str]:
        """The distributions that it needs without any extra."""
        needed = (each for each in self.requirements if "extra ==" not in str(each.marker))
        return frozenset(canonicalize_name(each.name) for each in needed)

    @classmethod
    def of_wheel(cls, path: Path) -> Subject:
        record: dict[str, tuple[str, str]] = {}
        with ZipReader(path) as reader:
            identity = scan.read_identity(reader)
            for member in reader.members:
                if member.name == f"{identity.dist_info}/RECORD":
                    with contextlib.suppress(ValueError):  # the installer will say what is wrong
                        record = parse_record(reader.read(member))
        return cls(identity.name, identity.metadata, _hashes(record))

    @classmethod
    def of_installed(cls, distribution: Distribution) -> Subject:
        tags = Headers.parse(distribution.read("WHEEL")).values("Tag")
        platforms = tuple(part for tag in tags for part in tag.rpartition("-")[2].split("."))
        linux = tuple(platform for platform in platforms if "linux" in platform)
        name = WheelName(distribution.name, distribution.version, "", (), (), linux or ("any",))
        return cls(name, Headers.parse(distribution.read("METADATA")), _hashes(distribution.record))


def parse_requirement(text: str) -> Requirement:
    requirement = scan.parse_requirement(text)
    if requirement and not (requirement.url or requirement.marker):
        return requirement
    raise InputError.of("usage", "is neither a wheel nor a requirement such as torch or 'torch==2.14.*'")


def require_python(subject: Subject, interpreter: Interpreter) -> None:
    with contextlib.suppress(InvalidSpecifier):  # installers ignore one, or say what is wrong
        wanted = subject.metadata.first("Requires-Python")
        if not SpecifierSet(wanted).contains(interpreter.full_version):
            cause = f"requires Python {wanted}, and {interpreter.executable} is {interpreter.full_version}"
            raise UntestableError.of("wrong-python", cause, fix="name such a Python with --python")


def find_installed(wanted: Subject | Requirement, contents: Contents, interpreter: Interpreter) -> Subject:
    """Refuses to test anything but what was asked for, since that would prove nothing about it."""
    distribution = contents.distributions.get(contents.project)
    if distribution is None:
        raise UntestableError.of(
            "not-installed",
            f"{contents.project} is not installed for {interpreter.executable}",
            fix="name the right Python with --python; PYTHONPATH and the user's site-packages do not count",
        )
    fix = "install the wheel there, or leave out --installed"
    if _is_editable(distribution):
        cause = (
            f"{contents.project} is an editable install, which runs from its source folder and not a wheel"
        )
        raise UntestableError.of("editable-install", cause, fix=fix)
    if not distribution.record:
        cause = f"the installed {contents.project} has no readable RECORD, so its files cannot be told apart"
        raise UntestableError.of("no-record", cause, fix=fix)
    found = Subject.of_installed(distribution)
    if isinstance(wanted, Requirement):
        is_other = wanted.specifier and not wanted.specifier.contains(distribution.version, prereleases=True)
        changed = []
    else:
        is_other = wanted.name.version != distribution.version
        changed = [name for name, digest in wanted.hashes.items() if found.hashes.get(name) != digest]
    if is_other or changed:
        what = f"version {distribution.version}" if is_other else f"another build: {changed[0]} differs"
        raise UntestableError.of("not-installed", f"the installed {contents.project} is {what}", fix=fix)
    return found


def _is_editable(distribution: Distribution) -> bool:
    try:
        return bool(json.loads(distribution.read("direct_url.json"))["dir_info"]["editable"])
    except (ValueError, KeyError, TypeError):
        return False


def _hashes(record: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    return {
        name: digest
        for name, (digest, _) in record.items()
        if digest and not name.partition("/")[0].endswith((".data", ".dist-info"))
    }
