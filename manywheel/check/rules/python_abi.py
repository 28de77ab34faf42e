"""Check that each extension module keeps to the Python ABI of its tag, and to the ABI of its torch."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping

from manywheel.catalog.variants import TORCH
from manywheel.check.checked_wheel import CheckedWheel
from manywheel.check.rules.metadata import installable_pythons, python_tag
from manywheel.codes import GIL_FIX
from manywheel.deps.layout import Binary, is_test
from manywheel.deps.origins import Origin
from manywheel.deps.torch import cxx_symbols_of_torch
from manywheel.elf.contents import constants
from manywheel.elf.demangle import demangle
from manywheel.elf.image import FileSource
from manywheel.findings import Finding, Severity, error, warning
from manywheel.text import decode, first_few

_PYBIND11_INTERNALS = re.compile(rb"__pybind11_internals_v(\d+)\w*")
_MAY_DECLARE = ("PyUnstable_Module_SetGIL", "PyModuleDef_Init")
# Py_DECREF calls the first of these with the GIL, and the others without it.
_DEALLOCATES, _DEALLOCATES_WITHOUT_GIL = "_Py_Dealloc", ("_Py_DecRefShared", "_Py_MergeZeroLocalRefcount")


def stable_abi_is_kept(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report each symbol that an abi3 wheel takes from Python, and that its oldest Python need not have."""
    name = wheel.identity.name
    versions = [tuple(map(int, version.split("."))) for version in installable_pythons(wheel.identity)]
    if not versions or not any(abi.startswith("abi3") for abi in name.abis):
        return
    oldest = min(versions)
    for binary in wheel.layout.binaries:
        if binary.elf.is_program or ".cpython-" in binary.file_name:  # `wrong-python` judges the latter
            continue
        wanted = [s for s in binary.elf.unversioned_imports if s.startswith(("Py", "_Py"))]
        added = {s: _stable_abi().get(s) for s in sorted(wanted)}
        added = {s: v for s, v in added.items() if (not v or v > oldest) and not wheel.graph.defines(s)}
        severity: Severity = "error" if binary in wheel.loads.essential else "warning"
        if too_new := sorted(((v, s) for s, v in added.items() if v), reverse=True):
            listed = first_few(f"{symbol} ({_dotted(version)})" for version, symbol in too_new)
            cause = f"uses {listed}, but the tag {python_tag(name)} admits Python {_dotted(oldest)}, "
            cause += 'where the import can fail with "undefined symbol"'
            needed = too_new[0][0]
            fix = f"compile with -DPy_LIMITED_API={_hexadecimal(oldest)}, "
            fix += f"or tag the wheel cp{needed[0]}{needed[1]}-abi3"
            yield Finding("abi-violation", severity, cause, binary.name, fix)
        if unstable := [symbol for symbol, version in added.items() if not version]:
            cause = f"uses {first_few(unstable)}, outside the stable ABI, so a later Python may not load it"
            # A library that cannot be read may define such names, as Shiboken does.
            if any(
                binary in wheel.graph.loaded_beside(origin) for origin in (Origin.EXCLUDED, Origin.MISSING)
            ):
                severity, cause = (
                    "warning",
                    f"{cause}, unless a library that is not in the wheel defines that",
                )
            fix = f"compile with -DPy_LIMITED_API={_hexadecimal(oldest)}, or build a wheel for each Python"
            yield Finding("abi-violation", severity, cause, binary.name, fix)


def stable_abi_of_torch_is_kept(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a binary that uses torch's C++ interface, in a build that is meant for every later torch."""
    variant = wheel.options.variant
    for binary in wheel.layout.binaries if variant and variant.stable_abi else ():
        if symbols := cxx_symbols_of_torch([binary.elf]):
            cause = f"uses {demangle(symbols[0])} of torch's C++ interface, which the next torch may change"
            fix = "include only torch/csrc/stable and torch/headeronly, or remove `torch_stable_abi`"
            yield error("not-stable-abi", cause, file=binary.name, fix=fix)


def modules_suit_free_threading(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a module that is compiled for the other kind of Python, or that turns the GIL back on."""
    if not (python := wheel.identity.name.cpython):
        return
    is_free = python.endswith("t")
    for module in (b for b in wheel.layout.binaries if b.is_module and not is_test(b.name)):
        used = module.elf.unversioned_imports
        is_built_free = not used.isdisjoint(_DEALLOCATES_WITHOUT_GIL)
        if is_built_free != is_free and (is_built_free or _DEALLOCATES in used):
            if ".cpython-" not in module.file_name or f"-{python.replace('.', '')}-" in module.file_name:
                kind = "a free-threaded Python" if is_built_free else "a Python with the GIL"
                cause = f"was compiled for {kind}, so importing it in Python {python} fails or crashes"
                fix = f"clean the build folder, and compile with the headers of Python {python}"
                yield error("wrong-python", cause, file=module.name, fix=fix)
        # A module with multi-phase initialisation declares this in its data, where only preflight sees it.
        elif is_free and "PyModule_Create2" in used and used.isdisjoint(_MAY_DECLARE):
            cause = (
                "does not declare that it runs without the GIL, so importing it turns the GIL on, "
                "with a warning"
            )
            yield warning("enables-gil", cause, file=module.name, fix=GIL_FIX)


def pybind11_matches_torch(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a module that cannot take torch's classes, because it was built with another pybind11."""
    loads = wheel.loads
    torch = [
        b for b, library in loads.provided.items() if library.distribution == TORCH and library.installed
    ]
    bindings = next(iter(wheel.providers.candidates("libtorch_python.so")), None) if torch else None
    if not (bindings and bindings.host_path):
        return
    users = loads.loaders_of(torch)
    own = {
        b: found
        for b in wheel.layout.binaries
        if b.is_module and b in users
        if (found := _pybind11(wheel, b))
    }
    if not own:
        return
    with FileSource(bindings.host_path) as source:
        theirs = _PYBIND11_INTERNALS.search(constants(source, bindings.binary.elf))
    for module, found in own.items():
        if theirs and found[0] != theirs[0]:
            cause = (
                f"was built with {_described(found)}, and torch with {_described(theirs)}, "
                "so passing it a class "
                "that torch binds, such as a ProcessGroup or a ScriptModule, raises TypeError"
            )
            fix = (
                "drop pybind11 from the build's requirements and include folders, "
                "so that torch's copy is used"
            )
            yield warning("pybind-mismatch", cause, file=module.name, fix=fix)


def _pybind11(wheel: CheckedWheel, binary: Binary) -> re.Match[bytes] | None:
    return _PYBIND11_INTERNALS.search(wheel.constants_of(binary))


def _described(internals: re.Match[bytes]) -> str:
    return f"the pybind11 ABI {decode(internals[0]).removeprefix('__pybind11_internals_').strip('_')}"


@functools.cache
def _stable_abi() -> Mapping[str, tuple[int, int]]:
    """Return the version of Python in which each function and variable joined the stable ABI."""
    import abi3info  # type: ignore[import-untyped]  # slow to import

    members = (*abi3info.FUNCTIONS.values(), *abi3info.DATAS.values())
    return {member.symbol.name: (member.added.major, member.added.minor) for member in members}


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _hexadecimal(version: tuple[int, ...]) -> str:
    return f"0x{version[0]:02X}{version[1]:02X}0000"
