"""Check that the wheel's binaries satisfy its platform tag and its Python tag."""

from __future__ import annotations

import re
from collections.abc import Iterator

from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.rules.metadata import installable_pythons, python_tag
from manywheel.codes import RUN_REPAIR
from manywheel.deps.layout import Binary, is_test
from manywheel.deps.policy import foreign_binaries, libc_of, linux_tags
from manywheel.deps.tags import violations
from manywheel.elf.contents import may_test_the_processor
from manywheel.elf.model import LARGEST_PAGE
from manywheel.findings import Finding, error, warning

_VERSIONED_SUFFIX = re.compile(r"\.(?:cpython-|cp)(\d)(\d+)(t?)[dm]*(?:-[\w-]+)?\.(?:so|pyd)$")
_NAMES_AN_ISA = re.compile(r"avx|sse[34]|x86.64.v[234]", re.IGNORECASE)
_WITH_LARGE_PAGES = ("aarch64", "ppc64le", "ppc64")
_BUILD_FOR_THE_TAG = "clean the build folder, and build for the tag's Python"


def platform_matches(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a tag whose architecture or libc differs from that of the binaries."""
    tags, platform, binaries = linux_tags(wheel.identity.name), wheel.rules.platform, wheel.layout.binaries
    elves = {name: file.elf for name, file in wheel.files.items() if file.elf}
    shipped = {elf.architecture for elf in elves.values()}
    if not tags:
        report = error if any(binary.is_entry_point for binary in binaries) else warning
        cause = f"is tagged `any`, but has binaries for {', '.join(sorted(shipped))}"
        fix = _retag_advice(wheel) if len(shipped) == 1 else "build one wheel for each platform"
        yield report("wrong-architecture", cause, fix=fix)
        return
    yield from foreign_binaries(elves, platform)
    if any(tag.libc is None for tag in tags):
        cause = "is tagged plain `linux`, which PyPI refuses and which says nothing about where it works"
        yield warning("unportable-tag", cause, fix=_retag_advice(wheel))
    needs_a_libc = any(libc_of(binary.name, binary.elf) for binary in binaries)
    for tag in dict.fromkeys(tags):
        if tag.architecture not in shipped or (needs_a_libc and tag.libc not in (None, platform.libc)):
            cause = f"is tagged for {tag.architecture} with {tag.libc or 'any libc'}"
            cause += f", but its binaries are for {platform.architecture} with {platform.libc}"
            yield error("wrong-architecture", cause, fix=_retag_advice(wheel))


def policy_is_followed(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report each library, symbol or CPU feature that is needed but that the oldest tag does not allow."""
    if policy := wheel.rules.platform.claimed_policy(wheel.identity.name.platforms):
        for violation in violations(policy, wheel.graph, wheel.rules):
            fix = (
                f"{violation.fix}; without that change, {_retag_advice(wheel)}"
                if wheel.tag.policy
                else violation.fix
            )
            yield error(violation.code, violation.cause, file=violation.binary.name, fix=fix)


def every_machine_of_the_tag_runs_it(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a binary that needs smaller pages, or has newer instructions, than some machines of its tag."""
    for binary in (binary for binary in wheel.layout.binaries if not is_test(binary.name)):
        elf = binary.elf
        page = min(load.alignment for load in elf.loads)
        if elf.architecture in _WITH_LARGE_PAGES and page < LARGEST_PAGE:
            cause = (
                f"is linked for pages of {page >> 10} kB, so it does not load where they have 64 kB, "
                "as on RHEL 8 and NVIDIA's Grace"
            )
            yield warning("page-size", cause, file=binary.name, fix="link it with -Wl,-z,max-page-size=65536")
        # A file with a name such as _ops_avx2.so is chosen by code that has tested the processor.
        # A static program has every variant of its libraries' code, and their ways of choosing among them.
        is_suspect = elf.isa_level == 1 < elf.isa_level_used and not _NAMES_AN_ISA.search(binary.name)
        is_suspect = is_suspect and not elf.is_program
        if is_suspect and wheel.rules.check_isa and not may_test_the_processor(wheel.source_of(binary), elf):
            cause = (
                f"has instructions of x86-64-v{elf.isa_level_used}, "
                'which crash an older processor with "Illegal instruction"'
            )
            fix = "lower -march; if the code tests the processor first, pass --disable-isa-ext-check"
            yield warning("isa-level", cause, file=binary.name, fix=fix)


def other_systems_modules_suit_the_tags(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a module in a wheel for macOS or Windows that is for Linux, or for another Python."""
    name = wheel.identity.name
    builds: dict[str, dict[str, str]] = {}  # each module's files, by Python version
    for_linux = []
    for member in (m for m in wheel.files if m.endswith((".so", ".pyd")) and not is_test(m)):
        found, elf = _VERSIONED_SUFFIX.search(member), wheel.files[member].elf
        module = member[: found.start()] if found else member.rpartition(".")[0].removesuffix(".abi3")
        if elf and elf.python_modules and name.is_for("macosx", "win"):
            for_linux.append(member)
        else:
            builds.setdefault(module, {})[_python_in(member)] = member
    fix = "clean the build folder, and build again"
    for member in for_linux:
        if builds:  # a wheel may carry a Linux module to send to another machine, as a debugger does
            yield warning(
                "foreign-binary", "is built for Linux, so it cannot be imported", file=member, fix=fix
            )
        else:
            yield error(
                "wrong-architecture",
                "is built for Linux, like all of the wheel's modules",
                file=member,
                fix=fix,
            )
    for files in builds.values() if name.cpython or name.abis[0].startswith("abi3") else ():
        if "" not in files and name.cpython not in files:
            python, member = next(iter(files.items()))
            cause = f"only Python {python} can import it, but the tag says {python_tag(name)}"
            yield error("wrong-python", cause, file=member, fix=_BUILD_FOR_THE_TAG)


def pure_wheel_has_no_windows_module(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a wheel for `any` platform with a module that exists only for Windows."""
    if wheel.identity.name.platforms != ("any",):
        return
    stems = {
        name: re.sub(r"\.[^/]*$", "", name) for name in wheel.files if name.endswith((".py", ".so", ".pyd"))
    }
    portable = {stem for name, stem in stems.items() if not name.endswith(".pyd")}
    for member in (name for name, stem in stems.items() if stem not in portable and not is_test(name)):
        cause = "can be imported only on Windows, but the wheel is tagged `any`"
        yield warning("wrong-architecture", cause, file=member, fix="build one wheel for each platform")


def modules_suit_the_python_tag(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report an extension module whose suffix, such as .cpython-312, is for another Python than the tag."""
    name = wheel.identity.name
    builds: dict[str, dict[str, Binary]] = {}  # each module's files, by Python version
    for binary in (binary for binary in wheel.layout.binaries if binary.is_module):
        module = f"{binary.folder}/{binary.file_name.partition('.')[0]}"
        builds.setdefault(module, {})[_python_in(binary.file_name)] = binary
    for files in builds.values():
        # A `py3-none` wheel that has one file for each of several Pythons is trusted to have them all.
        if "" in files or name.cpython in files or (not name.cpython and len(files) > 1):
            continue
        python, binary = next(iter(files.items()))
        if not name.cpython and name.python_versions == [python]:
            continue
        is_abi_untrue = name.cpython or name.abis[0].startswith("abi3")
        report = error if is_abi_untrue or _fails_on_another_python(wheel, binary, python) else warning
        cause = f"only Python {python} can import it, but the tag says {python_tag(name)}"
        fix = _BUILD_FOR_THE_TAG
        if not is_abi_untrue:
            fix = "have the build backend tag the wheel for that Python"
        yield report("wrong-python", cause, file=binary.name, fix=fix)


def _python_in(file_name: str) -> str:
    """Return the Python, such as 3.13t, that a module's suffix names, or an empty string."""
    found = _VERSIONED_SUFFIX.search(file_name)
    return f"{found[1]}.{found[2]}{found[3]}" if found else ""


def _retag_advice(wheel: CheckedWheel) -> str:
    policy = wheel.tag.policy
    if policy is None:
        return RUN_REPAIR
    if wheel.tag.is_certain:
        return f"`manywheel repair` gives it {policy.tag}"
    return f"`manywheel repair` gives it {policy.tag} at best, depending on the libraries that it bundles"


def _fails_on_another_python(wheel: CheckedWheel, module: Binary, python: str) -> bool:
    """Tell whether another Python can install the wheel, and has no .py file to import instead."""
    fallback = module.name.removesuffix(module.file_name) + module.file_name.partition(".")[0] + ".py"
    if is_test(module.name) or fallback in wheel.files:
        return False
    return any(other != python.rstrip("t") for other in installable_pythons(wheel.identity))
