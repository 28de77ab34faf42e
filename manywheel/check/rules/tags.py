"""Whether what the wheel says about itself is true of every binary, and the same everywhere."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from manywheel.check.subject import Subject
from manywheel.codes import RUN_REPAIR
from manywheel.deps.layout import Binary
from manywheel.deps.policy import Platform, PlatformTag, Policy, foreign_binaries, linux_tags
from manywheel.deps.roles import is_entry_point
from manywheel.deps.tags import complies, violations
from manywheel.findings import Finding, error, warning
from manywheel.wheel.filename import WheelName
from manywheel.wheel.scan import Identity, parse_requirement

_ONE_FOR_EACH = "build one wheel for each platform"


def best_policy(subject: Subject, platform: Platform) -> Policy | None:
    """The oldest that the binaries' use of the system allows. It says nothing of other needs."""
    check_isa = not subject.options.disable_isa_ext_check
    uses = {binary: _from_system(binary, platform) for binary in subject.binaries}
    candidates = platform.policies if platform.libc == "glibc" else platform.policies[-1:]
    return next(
        (p for p in candidates if all(complies(p, b.elf, uses[b], check_isa=check_isa) for b in uses)), None
    )


def platform_findings(subject: Subject, platform: Platform, best: Policy | None) -> Iterator[Finding]:
    tags = linux_tags(subject.inventory.identity.name)
    retag = f"`manywheel repair` gives it {best.tag}" if best else RUN_REPAIR
    shipped = {file.elf.architecture for file in subject.inventory.files.values() if file.elf}
    if not tags:
        report = error if any(map(is_entry_point, subject.binaries)) else warning
        cause = f"is tagged `any`, but has binaries for {', '.join(sorted(shipped))}"
        yield report("wrong-architecture", cause, fix=retag if len(shipped) == 1 else _ONE_FOR_EACH)
        return
    yield from foreign_binaries(
        {name: f.elf for name, f in subject.inventory.files.items() if f.elf}, platform
    )
    if any(tag.libc is None for tag in tags):
        yield warning("unportable-tag", "is tagged plain `linux`, which promises nothing", fix=retag)
    for tag in dict.fromkeys(tags):
        has_other_libc = tag.libc not in (None, platform.libc) and any(b.elf.libc for b in subject.binaries)
        if tag.architecture not in shipped or has_other_libc:
            cause = f"is tagged for {tag.architecture} with {tag.libc or 'any libc'}"
            cause += f", but its binaries are for {platform.architecture} with {platform.libc}"
            yield error("wrong-architecture", cause, fix=retag)
    # The oldest tag is the widest promise: what is true of it is true of the others.
    if policy := next(filter(None, map(platform.policy_for, sorted(tag for tag in tags if tag.libc))), None):
        check_isa = not subject.options.disable_isa_ext_check
        for binary in subject.binaries:
            for code, cause, fix in violations(
                policy, binary.elf, _from_system(binary, platform), check_isa=check_isa
            ):
                yield error(code, cause, file=binary.name, fix=f"{fix}; as it is, {retag}" if best else fix)


def _from_system(binary: Binary, platform: Platform) -> list[str]:
    return [name for name in binary.elf.needed if platform.policies[-1].allows_library(name)]


def identity_findings(identity: Identity) -> Iterator[Finding]:
    name, wheel = identity.name, identity.wheel
    relabel = "`manywheel repair --local-version LABEL` sets a label everywhere"
    folder_version = identity.dist_info.removesuffix(".dist-info").rpartition("-")[2]
    for place, version in (
        ("METADATA", identity.metadata.first("Version")),
        (identity.dist_info, folder_version),
    ):
        if not _is_same_version(version, name.version):
            yield error(
                "metadata-mismatch",
                f"the file name says {name.version}, but {place} says {version}",
                fix=relabel,
            )
    # Installers go by the file name; WHEEL is for later tools, such as `pip check`.
    listed = {tag for line in wheel.values("Tag") for tag in _expanded(line)}
    if listed != set(name.tags):
        written = ", ".join(sorted(listed)) or "nothing"
        cause = f"the file name says {', '.join(name.tags)}, but WHEEL says {written}"
        report = warning if any(_fits(tag, name) for tag in listed) else error
        yield report(
            "metadata-mismatch", cause, fix="retag it with `manywheel repair` instead of renaming it"
        )
    if wheel.first("Build") != name.build:
        cause = f"the file name has the build tag '{name.build}', but WHEEL has '{wheel.first('Build')}'"
        yield warning("metadata-mismatch", cause, fix="set it with `manywheel repair --build-tag`")
    for text in identity.metadata.values("Requires-Dist"):
        if parse_requirement(text) is None:
            yield error(
                "bad-requirement",
                f"pip refuses `Requires-Dist: {text}`",
                fix="use --drop-require and --require",
            )


def _fits(listed: str, name: WheelName) -> bool:
    """Whether a tag suits the machines that the file name admits. If none does, `pip check` fails there."""
    if listed in name.tags:
        return True
    interpreter, _, platform = listed.rpartition("-")
    if interpreter not in ("py3-none", *(tag.rpartition("-")[0] for tag in name.tags)):
        return False
    own = PlatformTag.parse(platform)
    return platform == "any" or any(
        own
        and own.architecture == tag.architecture
        and (not own.libc or (own.libc == tag.libc and own <= tag))
        for tag in linux_tags(name)
    )


def _expanded(line: str) -> list[str]:
    parts = [part.split(".") for part in line.split("-")]
    return (
        [f"{a}-{b}-{c}" for a in parts[0] for b in parts[1] for c in parts[2]] if len(parts) == 3 else [line]
    )


def _is_same_version(one: str, other: str) -> bool:
    try:
        return Version(one) == Version(other)
    except InvalidVersion:
        return one == other
