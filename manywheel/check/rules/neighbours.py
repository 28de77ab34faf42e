"""Check for what works alone, but harms the other packages that a process has imported."""

from __future__ import annotations

from collections.abc import Iterator

from manywheel.catalog.variants import TORCH
from manywheel.check.checked_wheel import CheckedWheel
from manywheel.codes import FAST_MATH_FIX, FAST_MATH_HARM
from manywheel.deps.layout import is_test
from manywheel.deps.names import looks_bundled, single_runtime_of, unhashed
from manywheel.deps.origins import Origin
from manywheel.elf.contents import flushes_subnormals
from manywheel.elf.model import PT_TLS
from manywheel.findings import Finding, warning
from manywheel.text import first_few

# glibc keeps about this much static thread-local storage for all the libraries that a process opens later.
_SPARE_STATIC_TLS = 1664
_LOCALE_OF_LIBSTDCXX = "_ZNSt6locale7classicEv"
_OPENMP_ENTRY_POINTS = ("GOMP_parallel", "__kmpc_fork_call")


def static_tls_is_small(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a wheel that takes more than a third of the static thread-local storage that is to be had."""
    sizes = {
        binary: sum(segment.memory_size for segment in binary.elf.segments if segment.kind == PT_TLS)
        for binary in wheel.loaded_into_python
        if binary.elf.has_static_tls
    }
    if (total := sum(sizes.values())) > _SPARE_STATIC_TLS // 3:
        largest = max(sizes, key=sizes.__getitem__)
        cause = (
            f"takes {sizes[largest]:,} bytes of static TLS, "
            f"and the wheel {total:,} of the {_SPARE_STATIC_TLS:,} "
            'that all packages share; an import can then fail with "cannot allocate memory in static TLS '
            'block"'
        )
        fix = "compile without -ftls-model=initial-exec; configure jemalloc with --disable-initial-exec-tls"
        yield warning("static-tls", cause, file=largest.name, fix=fix)


def cxx_runtime_is_the_systems(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a second libstdc++ whose symbols the loader mixes with those of the system's."""
    for binary in wheel.loaded_into_python:
        if not binary.elf.defines(_LOCALE_OF_LIBSTDCXX) or wheel.layout.libc != "glibc":
            continue
        harm = (
            "beside a package that uses the system's, such as torch, "
            "streams and regular expressions can crash"
        )
        if unhashed(binary.file_name).startswith("libstdc++"):
            fix = "leave it out, and build in a manylinux image, whose compiler needs only the system's"
            yield warning("second-cxx-runtime", f"is a second libstdc++; {harm}", file=binary.name, fix=fix)
        else:
            cause = f"exports the symbols of a libstdc++ that is linked into it; {harm}"
            fix = "link without -static-libstdc++, or add -Wl,--exclude-libs,ALL"
            yield warning("second-cxx-runtime", cause, file=binary.name, fix=fix)


def system_libraries_are_not_shadowed(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a library that has the soname of one which other packages expect to get from the system."""
    for binary in wheel.loaded_into_python:
        soname = binary.elf.soname
        if soname in wheel.rules.policy.libraries and not binary.elf.defines(_LOCALE_OF_LIBSTDCXX):
            cause = (
                f"has the soname {soname}, so packages that are imported later get it in place of the "
                "system's"
            )
            yield warning(
                "shared-soname", cause, file=binary.name, fix="leave it out, or give it its own soname"
            )


def openmp_runtime_is_single(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report an OpenMP runtime that is loaded beside torch's, or beside another of the wheel's own."""
    needed = {dependency.target for dependency in wheel.graph.having(Origin.WHEEL)}
    runtimes = [b for b in wheel.loaded_into_python if b.elf.defines(*_OPENMP_ENTRY_POINTS)]
    copies = [b for b in runtimes if b in needed and single_runtime_of(b.file_name) == "OpenMP"]
    harm = "each starts a thread for every core, and a setting of one does not reach the other"
    if any(library.distribution == TORCH for library in wheel.loads.provided.values()):
        for runtime in (b for b in runtimes if b.elf.soname != "libgomp.so.1"):
            cause = f"brings an OpenMP runtime that is loaded beside torch's; {harm}"
            fix = (
                "link libgomp dynamically, and repair the original wheel with `manywheel repair`, "
                "which uses torch's"
            )
            yield warning("duplicate-runtime", cause, file=runtime.name, fix=fix)
    elif len({b.elf.soname for b in copies}) > 1:
        cause = f"is an OpenMP runtime, and so is {first_few(b.name for b in copies[1:])}; {harm}"
        fix = "build every part against the same runtime"
        yield warning("duplicate-runtime", cause, file=copies[0].name, fix=fix)


def arithmetic_is_left_alone(wheel: CheckedWheel) -> Iterator[Finding]:
    """Report a library that changes floating-point arithmetic for the whole process when it is loaded."""
    for binary in wheel.own_binaries:
        if binary.elf.is_program or is_test(binary.name):
            continue
        if flushes_subnormals(wheel.source_of(binary), binary.elf):
            fix = (
                f"rebuild that library, and {FAST_MATH_FIX}" if looks_bundled(binary.name) else FAST_MATH_FIX
            )
            yield warning("fast-math", FAST_MATH_HARM, file=binary.name, fix=fix)
