"""Route a build's compilers through sccache, whichever build backend the project uses."""

from __future__ import annotations

import contextlib
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from manywheel.builder.workspace import Workspace
from manywheel.errors import FaultError
from manywheel.findings import Finding, warning
from manywheel.matrix import Lane

MISSING = "sccache-missing"
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")


def find_sccache(workspace: Workspace, findings: list[Finding]) -> str | None:
    """Return the path of sccache. If it is missing, warn, or fail if a shared cache is configured."""
    if program := shutil.which("sccache", path=workspace.variables.get("PATH")):
        return program
    fix = "install sccache, or set `build: {sccache: false}`"
    if workspace.variables.get("SCCACHE_BUCKET"):
        raise FaultError.of(MISSING, "SCCACHE_BUCKET is set, but sccache is not installed", fix=fix)
    findings.append(warning(MISSING, "sccache is not installed, so no compilation is cached", fix=fix))
    return None


@contextlib.contextmanager
def caching(program: str | None, workspace: Workspace, lane: Lane) -> Iterator[None]:
    """Put wrappers that call sccache ahead of the compilers on PATH, and show cache statistics at the end."""
    # Otherwise torch puts any ccache or sccache that it finds in front of the C++ compiler by itself.
    workspace.variables.setdefault("TORCH_NO_COMPILER_WRAPPER", "1")
    if not program:
        yield
        return
    path = workspace.variables.get("PATH", "")
    folder = workspace.fresh("sccache")
    for name in _COMPILERS:
        if compiler := shutil.which(name, path=path):
            _write_wrapper(folder / name, path, program, compiler)
    launcher = _write_wrapper(folder / "sccache", path, program)
    workspace.prepend("PATH", folder)
    for variable in ("CMAKE_CUDA_COMPILER_LAUNCHER", "RUSTC_WRAPPER"):
        workspace.variables.setdefault(variable, launcher)
    # torch compiles HIP sources with PYTORCH_NVCC too.
    if lane.accelerator.compiler == "nvcc" and (nvcc := shutil.which("nvcc", path=path)):
        workspace.variables.setdefault("PYTORCH_NVCC", shlex.join([launcher, nvcc]))
    workspace.run([launcher, "--zero-stats"], "sccache")
    try:
        yield
    finally:
        with contextlib.suppress(FaultError):  # the build's own result matters more
            workspace.run([launcher, "--show-stats"], "sccache")


def hide_caches(workspace: Workspace) -> None:
    """Make `sccache` and `ccache` just run the compiler. Meson uses either one if it is on PATH."""
    folder = workspace.fresh("no-cache")
    for name in ("sccache", "ccache"):
        (folder / name).write_text('#!/bin/sh\ncase "$1" in -*) ;; *) exec "$@" ;; esac\n')
        (folder / name).chmod(0o755)
    workspace.prepend("PATH", folder)


def _write_wrapper(file: Path, path: str, *command: str) -> str:
    # The wrapper restores PATH, because nvcc calls gcc, and sccache must not run inside itself.
    file.write_text(f'#!/bin/sh\nPATH={shlex.quote(path)} exec {shlex.join(command)} "$@"\n')
    file.chmod(0o755)
    return str(file)
