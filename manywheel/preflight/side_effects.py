"""Report what importing a wheel does besides defining its modules: to the process, the GPU and the disk."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping

from manywheel.codes import FAST_MATH_FIX, FAST_MATH_HARM, GIL_FIX
from manywheel.findings import Finding, warning
from manywheel.preflight.contents import Contents, parents
from manywheel.preflight.imports import ImportResult
from manywheel.text import first_few

_CODE = "import-side-effect"
# The code, cause and fix for each effect that probe.py or a driver stub reports.
_EFFECTS = {
    "device": (
        _CODE,
        "initialises the GPU driver, so processes that are forked later, such as a DataLoader's, "
        "cannot use the GPU",
        "move calls such as cuInit, "
        "cudaGetDeviceCount and torch.cuda.is_available to where the GPU is first used",
    ),
    "subnormals": (
        "fast-math",
        FAST_MATH_HARM,
        f"find the library with `manywheel check`, and {FAST_MATH_FIX}",
    ),
    "rounding": (
        _CODE,
        "changes how the whole process rounds floating-point numbers",
        "restore the mode with fesetround before the import returns",
    ),
    "gil": (
        "enables-gil",
        "turns the GIL on, with a warning, so that threads no longer run in parallel",
        GIL_FIX,
    ),
    "dlopen flags": (
        _CODE,
        "leaves sys.setdlopenflags changed, so the symbols of extensions that are imported later can collide",
        "restore the value of sys.getdlopenflags() after the import that needs other flags",
    ),
    "path file": (
        _CODE,
        "follows a traceback, because a .pth file fails each time that Python starts",
        "run `python -c pass` beside the wheel to see the error, and correct or remove that file",
    ),
    "folder": (
        _CODE,
        "changes the current folder, so the program's relative paths lead elsewhere",
        "use absolute paths in place of os.chdir",
    ),
}


def effects_on_the_process(runs: Iterable[ImportResult]) -> Iterator[Finding]:
    """Warn once about each kind of change that an import made to its process."""
    modules: dict[str, dict[str, None]] = {}
    for run in runs:
        for effect in sorted(run.effects & _EFFECTS.keys()):
            modules.setdefault(effect, {})[run.module] = None
    for effect, names in modules.items():
        code, cause, fix = _EFFECTS[effect]
        outermost = [name for name in names if names.keys().isdisjoint(parents(name))]
        yield warning(code, f"importing {first_few(outermost)} {cause}", fix=fix)


def package_state(contents: Contents) -> dict[str, object]:
    """Describe each file and folder in the wheel's packages, apart from the bytecode that Python writes."""
    state: dict[str, object] = {}
    for top in contents.own_folders():
        for folder, folders, files in os.walk(top):
            folders[:] = [name for name in folders if name != "__pycache__"]
            shown = os.path.relpath(folder, os.path.dirname(top))
            state[f"{shown}/"] = None
            for name in files:
                facts = os.lstat(f"{folder}/{name}")
                state[f"{shown}/{name}"] = facts.st_size, facts.st_mtime_ns
    return state


def writes_into_the_package(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[Finding]:
    """Warn if the two results of `package_state` differ."""
    if changed := sorted({name for name, _ in before.items() ^ after.items()}):
        cause = (
            f"the import writes to {first_few(changed)} in its own package, which fails with PermissionError "
            "for every user but the one who installed it"
        )
        yield warning(
            _CODE, cause, fix="write to a cache folder of the user's, and only when that is first needed"
        )
