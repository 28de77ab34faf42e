"""Every code that `check` can report. A code, once released, keeps its meaning."""

RUN_REPAIR = "run `manywheel repair` on it"  # the fix for most of them

CODES = {
    # closure
    "missing-library": "A library is not in the wheel, a required distribution, the policy or the driver",
    "unreachable-library": "The library exists, but no search path or preload leads to it",
    "missing-requirement": "The library is another distribution's, which the wheel does not require",
    "load-order": "It loads only if something else was loaded first",
    "unverified-library": "A required distribution that is not installed here may supply it",
    "assumed": "What check took to happen before a load: `import torch`, or a preload",
    "provider-not-read": "No fitting build of a provider is installed here, so symbols were not checked",
    # symbols
    "missing-symbol": "No library that would be loaded defines the symbol",
    "missing-version": "The library lacks a symbol version that is needed",
    "cxx-abi": "The symbol exists, but for the other std::string ABI",
    "symbols-not-checked": "Some symbols were not looked up, for the reason given",
    "sysroot-ignored": "`--sysroot` has no libc for this wheel's platform",
    # tag
    "symbol-too-new": "A glibc, libstdc++ or other version is newer than the tag promises",
    "symbol-forbidden": "A symbol is not exported on every system of the tag",
    "library-not-allowed": "A system library is not promised by this old a tag",
    "isa-level": "A binary needs more than the baseline processor",
    "wrong-architecture": "A binary is for another processor or libc than the tag says",
    "foreign-binary": "A binary for another platform is shipped, which nothing here can load",
    "wrong-python": "An extension module's name is for another Python than the tag says",
    "wrong-module-name": "A file is named like an extension module, but its `PyInit_` has another name",
    "unportable-tag": "The tag is plain `linux`, which promises nothing and which PyPI refuses",
    "metadata-mismatch": "The file name, WHEEL, METADATA and the .dist-info folder disagree",
    "bad-requirement": "A Requires-Dist line cannot be parsed",
    # hygiene
    "build-path": "A search path or a program's loader names a place on the build machine",
    "executable-stack": "A library asks for an executable stack",
    "misaligned-segment": "A segment's offset and address disagree",
    "bundled-driver": "Part of a GPU driver is in the wheel",
    "libpython": "libpython is linked or shipped",
    "duplicate-library": "One library is in the wheel twice",
    "binary-in-purelib": "A binary installs into purelib",
    "not-executable": "A program has lost its execute bit",
    "symlink": "A member is a symbolic link, which installs as a text file",
    "damaged-elf": "A file starts like an ELF file, but cannot be read as one",
    "bad-member-name": "An installer would refuse or overwrite a member",
    "name-clash": "One name is both a file and a folder",
    "record": "RECORD is missing or untrue",
    "zip-structure": "The ZIP has a form that PyPI or uv refuses",
    "over-budget": "The wheel is larger than `--max-size`",
    # device code
    "no-device-code": "GPUs are declared, or the label names a runtime, but there is no code for them",
    "gpu-not-served": "No code runs on a declared GPU",
    "gpu-ptx-only": "A declared GPU is served only by PTX",
    "gpu-partly-served": "Only some of the code runs on a declared GPU",
    "gpu-data-missing": "A bundled runtime has no data for a declared GPU",
    "device-code-unreadable": "GPU code does not parse exactly",
    "ptx-in-release": "A release holds PTX that no promised GPU needs",
    "ptx-kept": "A release holds PTX because a promised GPU has nothing else",
    # several wheels, and the call
    "wheels-disagree": "Wheels of one release and variant differ in their requirements",
    "pattern-unmatched": "An `ignore` entry matches no finding, or an `exclude` glob no library",
}
