"""Route a build's compilers through sccache, so that the Pythons of a lane share what they compile.

Each compiler command goes to `standalone/compiler_launcher.py`, which decides what is safe to cache. The
build has an sccache server of its own, since a shared one would mix up statistics, folders and containers.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template
from typing import NamedTuple

from manywheel import process
from manywheel.builder import python_flags
from manywheel.builder.workspace import Workspace
from manywheel.catalog.variants import TORCH
from manywheel.environments.standalone import COMPILER_LAUNCHER
from manywheel.environments.venv import PackageSources
from manywheel.errors import FaultError
from manywheel.findings import Finding, note, warning
from manywheel.matrix import Lane
from manywheel.text import count, decode, first_few

MISSING = "sccache-missing"
# `run` and the workflows set these: the cache's folder, and whether to ignore any remote cache.
FOLDER_VARIABLE, OWN_CACHE_ONLY_VARIABLE = "MANYWHEEL_CACHE_FOLDER", "MANYWHEEL_OWN_CACHE_ONLY"
_REQUIREMENT = "sccache==0.16.*"  # its makers publish it on PyPI
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")
# sccache takes this for a C compiler. Its source holds only the key. To compile that, it runs the real
# command; cc answers all else that sccache asks, such as its version and its assembler's.
_STAND_IN = """\
case " $* " in *" -E "*) ;; *"/stand-in-"*) exec sh -c "$MANYWHEEL_COMPILE" ;; esac
exec cc "$@\""""
# Configuring and linking call a compiler many times with nothing to cache, and the launcher takes 50 ms to
# start. Like the launcher, this takes the wrappers' folder off PATH.
_UNLESS_COMPILING = Template("""\
case " $$* " in *" -c "* | *" --compile "* | *" @"*) ;; *)
  case "$$PATH" in *$wrappers*) PATH="$${PATH%%$wrappers*}$${PATH#*$wrappers}"; exec $compiler "$$@" ;; esac
esac
""")
_STATISTICS, _LAST_FLAGS = "compiler-cache.json", "python-flags.json"
_SECONDS_TO_START = 30


class CacheUse(NamedTuple):
    """How many of a build's source files came from the cache, and how many had to be compiled."""

    hits: int = 0
    misses: int = 0
    writes: int = 0  # the misses whose objects were stored

    def __str__(self) -> str:
        return f"{count(self.hits, 'hit')}, {count(self.misses, 'miss', 'misses')}"

    def to_json(self) -> dict[str, int]:
        """Return the value of `cache` in `build --json` and `run --json`."""
        return {"hits": self.hits, "misses": self.misses}

    @classmethod
    def read(cls, build_folder: Path) -> CacheUse | None:
        """Return what the last build in a folder recorded, or None if it used no cache."""
        file = build_folder / _STATISTICS
        return cls(*json.loads(file.read_bytes())) if file.exists() else None


class CompilerCache:
    """The compiler cache of one build. After `enabled`, `use` says how it went."""

    def __init__(self, workspace: Workspace, lane: Lane, findings: list[Finding]) -> None:
        self._workspace, self._lane, self._findings = workspace, lane, findings
        self.use: CacheUse | None = None
        self._flags: Mapping[str, str] = {}
        # For each GPU source that includes Python.h: that source, and the headers that lead to it.
        self._python_routes: list[list[str]] = []
        (workspace.folder / _STATISTICS).unlink(missing_ok=True)
        # Otherwise torch puts any ccache or sccache that it finds in front of the C++ compiler by itself.
        workspace.variables.setdefault("TORCH_NO_COMPILER_WRAPPER", "1")

    def drop_remote_settings_if_asked(self) -> None:
        """In a release, keep the backend and the hooks from reading a cache that other runs can write."""
        variables = self._workspace.variables
        if variables.pop(OWN_CACHE_ONLY_VARIABLE, ""):
            for name in [name for name in variables if name.startswith("SCCACHE_")]:
                del variables[name]
            variables["SCCACHE_CONF"] = os.devnull

    def hide_from_meson(self) -> None:
        """Make `sccache` and `ccache` just run the compiler. Meson uses either one if it is on PATH."""
        folder = self._workspace.fresh("no-cache")
        for name in ("sccache", "ccache"):
            _write_script(folder / name, 'case "$1" in -*) ;; *) exec "$@" ;; esac')
        self._workspace.prepend("PATH", folder)

    @contextlib.contextmanager
    def enabled(self, *, may_install: bool, uses_meson: bool, keeps_debug: bool) -> Iterator[None]:
        """Cache what the build's commands compile during the block."""
        workspace = self._workspace
        flags = self._flags = python_flags.equivalent_settings(workspace.python, keeps_debug=keeps_debug)
        workspace.variables["MANYWHEEL_SYSCONFIG"] = json.dumps(flags)
        if not (program := self._find_program(may_install)):
            yield
            return
        log = workspace.fresh("launcher") / "log"
        _write_script(stand_in := log.with_name("stand-in"), _STAND_IN)
        with self._server(program) as is_serving:
            torch = workspace.distribution(TORCH)
            settings = {
                "sccache": program,
                "is_serving": is_serving,
                "stand_in": str(stand_in),
                "torch": torch.version if torch else "",
                "paths": self._link_site_packages(),
                "log": str(log),
            }
            self._wrap_compilers(log.with_name("settings.json"), settings, flags, uses_meson)
            try:
                yield
            finally:
                lines = [*map(json.loads, log.read_bytes().splitlines())] if log.exists() else []
                self._python_routes = [line["route"] for line in lines if "route" in line]
                uncached = [line for line in lines if "uncached" in line]
                if is_serving:
                    self._record_use(program, len(uncached))
        if uncached:
            first = f"{os.path.basename(uncached[0]['source'])}, because {uncached[0]['uncached']}"
            cause = f"{count(len(uncached), 'file')} could not be cached, such as {first}"
            self._findings.append(note("file-not-cached", cause))

    def differing_flags(self, python: str) -> str:
        """Record this Python's compiler flags, and say how they differ from those of the lane's last one."""
        file, words = self._workspace.shared_folder / _LAST_FLAGS, " ".join(self._flags.values()).split()
        own = [word for word in words if "/" not in word and word != "-isystem"]  # folders are in no key
        other, theirs = json.loads(file.read_bytes()) if file.exists() else (python, own)
        file.write_text(json.dumps([python, own]), "ascii")
        sides = ((python, {*own} - {*theirs}), (other, {*theirs} - {*own}))
        differences = (f"only Python {name} passes {first_few(sorted(only))}" for name, only in sides if only)
        return "" if other == python else ", and ".join(differences)

    def headers_that_bring_python(self, project: Path) -> list[str]:
        """List the project's includes that make a GPU source depend on Python, as "FILE includes HEADER"."""
        found: dict[str, set[str]] = {}
        for route in self._python_routes:
            outside = (at for at, path in enumerate(route) if at and not Path(path).is_relative_to(project))
            at = next(outside, len(route) - 1)
            header = re.sub(r".*/include/(python[\d.]+t?/)?", "", route[at])
            kernels = found.setdefault(f"{os.path.relpath(route[at - 1], project)} includes {header}", set())
            if at > 1:
                kernels.add(os.path.relpath(route[0], project))
        return [
            f"{include} (for {first_few(sorted(kernels))})" if kernels else include
            for include, kernels in sorted(found.items())
        ]

    def _find_program(self, may_install: bool) -> str | None:
        """Return the sccache on PATH, or else install one for the lane."""
        workspace = self._workspace
        if own := shutil.which("sccache", path=workspace.variables.get("PATH")):
            return own
        tools, lack = workspace.shared_folder / "sccache", "sccache is not installed"
        if may_install and not (tools / "bin/sccache").exists():
            flags = (f"--target={tools}", "--only-binary=:all:", "--retries=1")
            command = workspace.install_command([_REQUIREMENT], PackageSources(), *flags)
            if process.capture(command, workspace.variables).returncode:
                lack += f", and pip could not install {_REQUIREMENT}"
        if (tools / "bin/sccache").exists():
            return str(tools / "bin/sccache")
        fix = "install sccache, or set `build: {sccache: false}`"
        if workspace.variables.get("SCCACHE_BUCKET"):
            raise FaultError.of(MISSING, f"SCCACHE_BUCKET is set, but {lack}", fix=fix)
        self._findings.append(warning(MISSING, f"{lack}, so no compilation is cached", fix=fix))
        return None

    @contextlib.contextmanager
    def _server(self, program: str) -> Iterator[bool]:
        """Run the server during the block, and yield whether it started. Stopping it stops its compilers."""
        variables = self._workspace.variables
        if lanes_own := variables.pop(FOLDER_VARIABLE, ""):
            variables["SCCACHE_DIR"] = lanes_own
        with tempfile.TemporaryDirectory(prefix="sccache-") as folder, tempfile.TemporaryFile() as errors:
            with socket.create_server(("127.0.0.1", 0)) as listener:  # for an sccache without Unix sockets
                port = listener.getsockname()[1]
            path = f"{folder}/socket"
            # Its direct mode goes by the headers that a file had last time, and so can miss a new one.
            variables |= {"SCCACHE_SERVER_UDS": path, "SCCACHE_SERVER_PORT": str(port), "SCCACHE_DIRECT": "0"}
            own = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1", "SCCACHE_IDLE_TIMEOUT": "86400"}
            options = {"env": {**variables, **own}, "stdout": errors, "stderr": errors}
            with contextlib.ExitStack() as stack:
                # If ours is killed, the next command starts another, which would outlive the build.
                stack.callback(process.capture, [program, "--stop-server"], variables)
                server = stack.enter_context(process.started([program], **options))
                if not (is_serving := _wait_until_listening(server, path, port)):
                    errors.seek(0)
                    cause = "sccache did not start, so no compilation is cached"
                    fix = "check the cache's folder, and the SCCACHE_ variables"
                    cause = process.with_output(cause, decode(errors.read()))
                    self._findings.append(warning("cache-unusable", cause, fix=fix))
                yield is_serving

    def _link_site_packages(self) -> dict[str, str]:
        """Make a link for each site-packages folder, and return the link's path by the folder's.

        A link's path is kept short, because gcc replaces a system header's path if its real one is shorter.
        """
        links = self._workspace.fresh("site")
        folders = dict.fromkeys(self._workspace.site_folders)
        for number, folder in enumerate(folders):
            (links / str(number)).symlink_to(folder)
        # The build may know a folder by a path with links in it, such as a virtual environment's lib64.
        work = self._workspace.folder
        return {
            f"{path.replace('/lib/python', f'/{lib}/python')}/": f"{links}/{number}/"
            for number, folder in enumerate(folders)
            for path in (folder, folder.replace(str(work.resolve()), str(work)))
            for lib in ("lib", "lib64")
        }

    def _wrap_compilers(
        self, file: Path, settings: Mapping[str, object], flags: Mapping[str, str], uses_meson: bool
    ) -> None:
        """Put the launcher in front of the compilers, in each of the ways that a build system finds them."""
        workspace, variables = self._workspace, self._workspace.variables
        path, wrappers = variables.get("PATH", ""), workspace.fresh("launcher/bin")
        start = shlex.join([sys.executable, "-IS", str(COMPILER_LAUNCHER), str(file)])
        wrapped = {}

        def wrap(wrapper: Path, *compiler: str) -> str:
            words = {"wrappers": shlex.quote(f"{wrappers}:"), "compiler": shlex.join(compiler)}
            shortcut = _UNLESS_COMPILING.substitute(words) if compiler else ""
            _write_script(wrapper, f'{shortcut}exec {start} {words["compiler"]} "$@"')
            wrapped.update({str(wrapper): name for name in compiler})
            return str(wrapper)

        # A compiler that is named by its path keeps that name, because CMake looks for its tools beside it.
        chosen = [(variables.get(name) or flags[name]).partition(" ")[0] for name in ("CC", "CXX")]
        names = {*_COMPILERS, *filter(re.compile(r"[^/]*(cc|\+\+|clang|icp?x)(-[\d.]+)?").fullmatch, chosen)}
        for name in (name for name in names if shutil.which(name, path=path)):
            wrap(wrappers / name, name)
        launcher = wrap(wrappers / "sccache")
        if uses_meson:  # it puts whichever of the two it finds in front of every compiler, including nvcc
            wrap(wrappers / "ccache")
        workspace.prepend("PATH", wrappers)
        for language in ("C", "CXX", "CUDA", "HIP"):
            variables.setdefault(f"CMAKE_{language}_COMPILER_LAUNCHER", launcher)
        variables.setdefault("RUSTC_WRAPPER", launcher)
        # For the compilers that setup.py and torch start by their paths.
        by_path = {
            compiler: wrap(workspace.fresh(f"launcher/{number}") / os.path.basename(compiler), compiler)
            for number, compiler in enumerate(filter(os.path.isabs, chosen))
        }
        variables["MANYWHEEL_LAUNCHER"] = json.dumps([launcher, by_path])
        # torch compiles HIP sources with PYTORCH_NVCC too.
        accelerator = self._lane.accelerator
        if accelerator.gpu_key and (found := shutil.which(accelerator.compiler, path=path)):
            variables.setdefault("PYTORCH_NVCC", shlex.join([launcher, found]))
        # Every build starts in an empty folder, so listing a file's headers would only cost time.
        variables.setdefault("TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES", "1")
        file.write_text(json.dumps({**settings, "wrappers": str(wrappers), "wrapped": wrapped}), "ascii")

    def _record_use(self, program: str, uncached: int) -> None:
        """Save the server's statistics. If it has none to give, the build's own result matters more."""
        with contextlib.suppress(FaultError, ValueError, KeyError):
            command = [program, "--show-stats", "--stats-format=json"]
            answer = json.loads(process.run(command, env=self._workspace.variables))
            found, place = answer["stats"], answer["cache_location"]
            hits, misses = (sum(found[key]["counts"].values()) for key in ("cache_hits", "cache_misses"))
            self.use = CacheUse(hits, misses + uncached, found["cache_writes"])
            (self._workspace.folder / _STATISTICS).write_text(json.dumps(self.use), "ascii")
            folder = re.fullmatch(r'Local disk: "(.*)"', place)  # an old sccache counts no errors there
            is_closed = misses and folder and not os.access(f"{folder[1]}/.", os.W_OK)
            if found["cache_write_errors"] or is_closed:
                where = f" in {folder[1]}" if folder else ""
                cause = f"the compiler cache{where} could not be written to, so the next build compiles again"
                fix = "check that its disk has room, and that its folder or bucket is writable"
                self._findings.append(warning("cache-unusable", cause, fix=fix))


def _wait_until_listening(server: subprocess.Popen[bytes], path: str, port: int) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        for family, address in ((socket.AF_UNIX, path), (socket.AF_INET, ("127.0.0.1", port))):
            with socket.socket(family) as client, contextlib.suppress(OSError):
                client.connect(address)
                return True
        time.sleep(0.02)
    return False


def _write_script(file: Path, line: str) -> None:
    file.write_bytes(os.fsencode(f"#!/bin/sh\n{line}\n"))
    file.chmod(0o755)
