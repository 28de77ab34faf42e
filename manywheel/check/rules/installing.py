"""Check that pip and uv accept the wheel, and that both install what its author meant."""

from __future__ import annotations

import configparser
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from manywheel import limits
from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.rules.metadata import encoding_faults, python_tag
from manywheel.codes import RUN_REPAIR
from manywheel.deps.layout import is_script
from manywheel.deps.policy import PlatformTag
from manywheel.findings import Finding, error, warning
from manywheel.text import decode
from manywheel.wheel.filename import oldest_glibc, tags_fit_python
from manywheel.wheel.metadata import TEXT_FILES
from manywheel.wheel.scripts import SCRIPT_GROUPS, builders_python, for_users_python

_SCRIPT_TARGET = re.compile(r"(?P<module>\w+(\.\w+)*)\s*:\s*\w+(\.\w+)*\s*(\[.*\])?")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ](/|$)|(^|/)(con|prn|aux|nul|com\d|lpt\d)([./]|$)', re.IGNORECASE)
_MACOS = re.compile(r"macosx_(\d{1,3})_(\d{1,3})_.+")


class Script(NamedTuple):
    """A command that entry_points.txt tells installers to create."""

    name: str
    target: str


def text_files_are_utf8(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a file in .dist-info that installers cannot decode."""
    for name in (f"{wheel.identity.dist_info}/{file}" for file in TEXT_FILES):
        if name in wheel.files:
            yield from encoding_faults(wheel.read(name), name, can_be_repaired=True)


def some_interpreter_accepts_the_tags(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a wheel whose tags are in no interpreter's list of those that it supports."""
    name = wheel.identity.name
    reasons = [_why_unsupported(*tag) for tag in itertools.product(name.pythons, name.abis, name.platforms)]
    if all(reasons):
        tag = f"{python_tag(name)}-{'.'.join(name.platforms)}"
        cause = f'every installer calls it "not a supported wheel", because {reasons[0]}; its tag is {tag}'
        yield error("bad-tag", cause, fix="have the build backend write the tag, and do not rename the file")


def members_install_under_their_names(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a member that some installer, or some file system, puts elsewhere or refuses."""
    members = wheel.archive.reader.members if wheel.archive else ()
    for member in (member for member in members if member.spelling):
        if member.raw_name.isascii() or "\ufffd" not in decode(member.raw_name):
            cause = f"is stored as {decode(member.raw_name)}, which installers do not match with RECORD"
            yield error("zip-structure", cause, file=member.name, fix=RUN_REPAIR)
    data_folder = f"{wheel.identity.dist_info.removesuffix('.dist-info')}.data"
    for name in wheel.files:
        top = name.partition("/")[0]
        if "\\" in top:
            cause = "has backslashes in place of slashes, so on Linux it is installed as one oddly named file"
            yield error("bad-member-name", cause, file=name, fix="zip the wheel with `python -m wheel pack`")
        elif top.endswith(".data") and top not in (name, data_folder):
            cause = (
                f"is not in {data_folder}, so uv leaves it in site-packages and only pip puts it in its place"
            )
            yield error("bad-member-name", cause, file=name, fix=RUN_REPAIR)
    if wheel.identity.name.is_for("macosx", "win"):
        yield from _clashes_on_other_systems(wheel)


def entry_points_work(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report an entry_points.txt that installers refuse, and a command whose module is not in the wheel."""
    file, fix = f"{wheel.identity.dist_info}/entry_points.txt", "correct [project.scripts], and build again"
    try:
        scripts = scripts_of(wheel)
    except configparser.Error as problem:
        cause = f"cannot be parsed, so uv refuses the wheel: {problem.message.splitlines()[0]}"
        yield error("bad-entry-point", cause, file=file, fix=fix)
        return
    for name, target in scripts:
        if "/" in name or name in (".", ".."):
            cause = f"the command `{name}` is a path, which installers refuse or cannot create"
            yield error("bad-entry-point", cause, file=file, fix=fix)
        elif not (found := _SCRIPT_TARGET.fullmatch(target)):
            cause = f"installers refuse the command `{name}`, because `{target}` is not MODULE:FUNCTION"
            yield error("bad-entry-point", cause, file=file, fix=fix)
        elif wheel.modules.lacks(found["module"]):
            cause = f"the command `{name}` fails with ModuleNotFoundError: the wheel has no {found['module']}"
            report = error
            if wheel.modules.has_extensions:  # as PyO3's submodules do
                report, cause = warning, f"{cause}, unless an extension module creates it"
            yield report("bad-entry-point", cause, file=file, fix=f"package that module, or {fix}")


def scripts_start(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a script whose first line, or whose mode, keeps it from running in users' environments."""
    if not wheel.identity.name.is_for("linux", "macosx"):
        return
    for name, file in wheel.files.items():
        if file.elf or not is_script(name):
            continue
        header = next(iter(wheel.stream(name)), b"").partition(b"\n")[0]
        if python := builders_python(header):
            cause = f"runs with {python}, and not with the Python that the wheel is installed for"
            fix = "start it with `#!python` and no options, which installers replace"
            fix += "; `manywheel repair` does that" * (for_users_python(header) != header)
            yield warning("script-header", cause, file=name, fix=fix)
        elif header.startswith(b"#!") and header.endswith(b"\r") and not header.startswith(b"#!python"):
            cause = 'has Windows line endings, so it fails with "bad interpreter"'
            yield warning("script-header", cause, file=name, fix="save it with Unix line endings")
        if header.startswith(b"#!") and not file.mode & 0o111:
            cause = 'has no execute bit, so after pip installs it, it fails with "Permission denied"'
            yield warning("not-executable", cause, file=name, fix=RUN_REPAIR)


def scripts_of(wheel: CheckedWheel, *, strict: bool = False) -> list[Script]:
    """Return the commands in entry_points.txt, or raise configparser.Error. `strict` refuses repeats."""
    file = f"{wheel.identity.dist_info}/entry_points.txt"
    if file not in wheel.files:
        return []
    text = decode(wheel.read(file))
    limits.enforce("metadata-fields", text.count("\n"), file)
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=strict)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string("\n".join(line.strip() for line in text.splitlines()), file)
    return [Script(*item) for group in SCRIPT_GROUPS if group in parser for item in parser.items(group)]


def _why_unsupported(python: str, abi: str, platform: str) -> str:
    """Say why no interpreter supports one tag. Only CPython's tags and the generic ones are judged."""
    if platform == "any" and abi != "none":
        return "a wheel for `any` platform must have the ABI `none`"
    if python.startswith(("cp", "py")) and not re.fullmatch(r"(cp|py)[23]\d{0,2}", python):
        return f"{python} is no Python version"
    if found := re.fullmatch(r"(cp|py)3(\d*)", python):
        release = re.sub(r"(?<=\d)(t?)d", r"\1", abi)  # a debug build has a tag of its own
        versions = [f"3.{found[2] or 13}{suffix}" for suffix in ("", "t")]
        is_old_variant = found[2] and int(found[2]) < 8 and abi.startswith(python)
        is_stable = found[1] == "cp" and found[2] and abi == "abi3t"
        if not (is_old_variant or is_stable or any(tags_fit_python(python, release, v) for v in versions)):
            return f"the Python tag {python} does not go with the ABI tag {abi}"
    tag = PlatformTag.parse(platform)
    if tag and tag.libc == "glibc" and tag.libc_version < (2, oldest := oldest_glibc(tag.architecture)):
        return f"manylinux for {tag.architecture} begins with glibc 2.{oldest}"
    if (macos := _MACOS.fullmatch(platform)) and int(macos[1]) > 10 and int(macos[2]):
        return "since macOS 11, the minor version in a tag is always 0"
    return ""


def _clashes_on_other_systems(wheel: CheckedWheel) -> Iterator[Finding]:
    name = wheel.identity.name
    report = warning if name.platforms == ("any",) else error
    first: dict[str, str] = {}
    for member in wheel.files:
        other = first.setdefault(unicodedata.normalize("NFC", member).lower(), member)
        if other != member and wheel.files[other].sha256 != wheel.files[member].sha256:
            cause = f"overwrites {other} on macOS and Windows, whose file names ignore case"
            yield report("name-clash", cause, file=member, fix="rename one of them")
        if name.is_for("win") and _NOT_ON_WINDOWS.search(member):
            cause = "has a name that Windows does not allow, so the install fails there"
            yield report("bad-member-name", cause, file=member, fix="rename the file")
