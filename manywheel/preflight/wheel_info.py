"""Read the name and metadata of the wheel being tested, and match it to a Python and to other wheels."""

from __future__ import annotations

import contextlib
import json
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from manywheel.deps.installed import Distribution
from manywheel.deps.policy import linux_tags
from manywheel.environments import pythons
from manywheel.environments.pythons import Interpreter, find_emulated_python
from manywheel.errors import InputError, ManywheelError, UntestableError
from manywheel.options.kinds import suggest
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight.contents import Contents
from manywheel.versions import is_for_an_extra
from manywheel.wheel import scan
from manywheel.wheel.filename import WheelName
from manywheel.wheel.metadata import Headers, parse_record
from manywheel.wheel.zip.reader import ZipReader


@dataclass(frozen=True)
class WheelInfo:
    """A wheel's name and metadata, read from the file or from the installed distribution."""

    name: WheelName
    metadata: Headers
    hashes: Mapping[str, str]  # from RECORD, for the files that an installer neither moves nor rewrites

    @classmethod
    def of_file(cls, path: Path) -> WheelInfo:
        """Read a wheel file."""
        record: dict[str, tuple[str, str]] = {}
        with ZipReader(path) as reader:
            identity = scan.read_identity(reader)
            for member in reader.members:
                if member.name == f"{identity.dist_info}/RECORD":
                    with contextlib.suppress(ValueError):  # the installer will say what is wrong
                        record = parse_record(reader.read(member))
        return cls(identity.name, identity.metadata, _hashes(record))

    @classmethod
    def of_installed(cls, distribution: Distribution) -> WheelInfo:
        """Read an installed distribution. The name that results has no Python or ABI tags."""
        wheel_tags = Headers.parse(distribution.read("WHEEL")).values("Tag")
        platforms = (part for tag in wheel_tags for part in tag.rpartition("-")[2].split("."))
        linux = tuple(tag for tag in platforms if "linux" in tag)
        name = WheelName(distribution.name, distribution.version_text, "", (), (), linux or ("any",))
        return cls(name, Headers.parse(distribution.read("METADATA")), _hashes(distribution.record))

    @property
    def label(self) -> str:
        """The local version label, such as `cu130`, or an empty string."""
        return self.name.version.partition("+")[2].lower()

    @property
    def project(self) -> str:
        """The project's canonical name."""
        return canonicalize_name(self.name.distribution)

    @property
    def requirements(self) -> list[Requirement]:
        """All of the Requires-Dist entries."""
        return scan.requirements(self.metadata)

    def requirements_on(self, name: str) -> list[str]:
        """Return the wheel's requirements on one distribution, with their markers. pip skips an extra's."""
        return [str(each) for each in self.requirements if canonicalize_name(each.name) == name]

    @property
    def requires(self) -> frozenset[str]:
        """The names of the distributions that the wheel requires when no extra is selected."""
        needed = (each for each in self.requirements if not is_for_an_extra(each))
        return frozenset(canonicalize_name(each.name) for each in needed)

    def required_by(self, extras: Sequence[str]) -> frozenset[str]:
        """Return the names of the distributions that these extras add."""
        return frozenset(
            canonicalize_name(each.name)
            for each in self.requirements
            if any(f'extra == "{canonicalize_name(extra)}"' in str(each.marker) for extra in extras)
        )


def parse_requirement(text: str) -> Requirement:
    """Parse the requirement that `--installed` and `--from-index` take in place of a wheel file."""
    requirement = scan.parse_requirement(text)
    if requirement and not (requirement.url or requirement.marker):
        return requirement
    raise InputError.of("usage", "is neither a wheel nor a requirement such as torch or 'torch==2.14.*'")


def choose_interpreter(wheel: WheelName | None, options: PreflightOptions) -> Interpreter:
    """Choose the Python to test with: `--python`, or else manywheel's own, or else one that fits the tags.

    A wheel for another architecture gets the Python in `--sysroot`. `wheel` is None if only a requirement
    was given.
    """
    architectures = {tag.architecture for tag in linux_tags(wheel)} if wheel else set()
    wanted = wheel.cpython if wheel else None
    if options.sysroot and platform.machine() not in architectures:
        executable, emulator = find_emulated_python(options.sysroot, options.python, wanted, architectures)
        interpreter = Interpreter.ask(executable, emulator, options.installed)
    else:
        interpreter = Interpreter.ask(options.python or sys.executable, read_only=options.installed)
    if architectures and interpreter.machine not in architectures:
        names = ", ".join(sorted(architectures))
        raise UntestableError.of(
            "wrong-machine",
            f"is for {names}, and this Python runs on {interpreter.machine}",
            fix=f"install qemu-user and pass --sysroot DIR, a folder with a Python for {names}; "
            "or run preflight on that architecture",
        )
    if wheel and not wanted and wheel.python_versions and not wheel.fits_python(interpreter.version):
        wanted = wheel.python_versions[0]  # such as an abi3 wheel for a newer Python
    if wanted is None or wanted == interpreter.version:
        return interpreter
    is_fixed = options.python or options.installed or interpreter.emulator
    if not is_fixed and (other := pythons.search(wanted)):
        return Interpreter.ask(other)
    cause = f"is for Python {wanted}, and {interpreter.executable} is {interpreter.version}"
    raise UntestableError.of("wrong-python", cause, fix=f"name a Python {wanted} with --python")


def require_python(wheel: WheelInfo, interpreter: Interpreter) -> None:
    """Refuse to test with a Python that the wheel's Requires-Python rules out."""
    with contextlib.suppress(InvalidSpecifier):  # installers ignore an invalid one, or say what is wrong
        wanted = wheel.metadata.first("Requires-Python")
        if not SpecifierSet(wanted).contains(interpreter.full_version):
            cause = f"requires Python {wanted}, and {interpreter.executable} is {interpreter.full_version}"
            raise UntestableError.of(
                "wrong-python", cause, fix="use --python to name a Python of the required version"
            )


def extras_for_tests(wheel: WheelInfo, options: PreflightOptions) -> list[str]:
    """Return each `--test-extras` as the wheel spells it. Refuse an unknown one: pip would only warn."""
    declared = {str(canonicalize_name(name)): name for name in wheel.metadata.values("Provides-Extra")}
    wanted = options.test_extras if options.command_to_run else ()
    for extra in wanted:
        if canonicalize_name(extra) not in declared:
            fix = suggest(extra, declared) if declared else "it has none; name packages with --test-requires"
            raise InputError(options.source("test_extras").error(f"the wheel has no extra `{extra}`", fix))
    return [declared[canonicalize_name(extra)] for extra in wanted]


def find_installed(wanted: WheelInfo | Requirement, contents: Contents, python: Interpreter) -> WheelInfo:
    """Find the distribution that `--installed` is to test. Refuse any other version or build of it."""
    distribution = contents.distributions.get(contents.project)
    if distribution is None:
        raise UntestableError.of(
            "not-installed",
            f"{contents.project} is not installed for {python.executable}",
            fix="name the right Python with --python; PYTHONPATH and the user's site-packages do not count",
        )
    fix = "install the wheel for that Python, or leave out --installed"
    if _is_editable(distribution):
        cause = f"{contents.project} is an editable install, so it runs from its source and not from a wheel"
        raise UntestableError.of("editable-install", cause, fix=fix)
    if not distribution.record:
        cause = f"the installed {contents.project} has no readable RECORD, so its files cannot be identified"
        raise UntestableError.of("no-record", cause, fix=fix)
    found, version = WheelInfo.of_installed(distribution), distribution.version_text
    if isinstance(wanted, Requirement):
        is_other = wanted.specifier and not wanted.specifier.contains(version, prereleases=True)
        changed = []
    else:
        is_other = wanted.name.version != version
        changed = [name for name, digest in wanted.hashes.items() if found.hashes.get(name) != digest]
    if is_other or changed:
        what = f"version {version}" if is_other else f"another build: {changed[0]} differs"
        raise UntestableError.of("not-installed", f"the installed {contents.project} is {what}", fix=fix)
    return found


def required_siblings(
    wheel: WheelInfo, others: Sequence[Path], interpreter: Interpreter
) -> dict[Path, WheelInfo]:
    """Return the other wheels on the command line that this wheel requires, directly or indirectly.

    They were just built, so no index has them yet. At most one is chosen for each project. Environment
    markers are left for the installer to evaluate.
    """
    chosen: dict[Path, WheelInfo] = {}
    projects = {wheel.project}
    waiting = list(wheel.requirements)
    while waiting:
        requirement = waiting.pop(0)
        if canonicalize_name(requirement.name) in projects or requirement.url:
            continue
        candidates = dict(_wheels_meeting(requirement, others, interpreter))
        # There may be several variants. Prefer the same label, then no label, then any.
        for label in (wheel.label, "", None):
            if path := next((p for p, other in candidates.items() if label in (None, other.label)), None):
                chosen[path] = candidates[path]
                projects.add(chosen[path].project)
                waiting += chosen[path].requirements
                break
    return chosen


def _wheels_meeting(
    requirement: Requirement, others: Sequence[Path], interpreter: Interpreter
) -> Iterator[tuple[Path, WheelInfo]]:
    for path in others:
        with contextlib.suppress(ManywheelError, OSError):  # that wheel's own report says what is wrong
            name = WheelName.parse(path.name)
            if (
                canonicalize_name(name.distribution) == canonicalize_name(requirement.name)
                and requirement.specifier.contains(name.version, prereleases=True)
                and name.fits_python(interpreter.version, interpreter.platforms)
            ):
                yield path, WheelInfo.of_file(path)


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
