"""Standalone script: run a hook of a build backend, and tell manywheel what the backend is about to do.

    watched_hook.py EVENTS_FD ANSWERS_FD SCRIPT ARGUMENT...

Each event is one line of JSON. The backend then waits for a line in reply, so that manywheel can stop a
doomed build before its compilers start. Only `build.prune_archs` makes a reply change what the backend does.

It also makes the changes for the compiler cache that no environment variable can.
"""

import importlib
import json
import os
import runpy
import subprocess
import sys
import sysconfig
import threading
from typing import Any

_BUILD_METHODS = ("run", "build_extension", "build_extensions")
_STOCK_PACKAGES = ("builtins", "distutils", "setuptools", "wheel", "torch", "abc")


class Reporter:
    """Sends events to manywheel from the process that it started, but not from that process's forks."""

    def __init__(self, events: int, answers: int) -> None:
        os.set_inheritable(events, False)
        os.set_inheritable(answers, False)
        self._events, self._answers = os.fdopen(events, "w"), os.fdopen(answers)
        self._pid, self._lock = os.getpid(), threading.Lock()

    def send(self, kind: str, **fields: object) -> Any:
        """Report an event, and return manywheel's reply."""
        if os.getpid() != self._pid:
            return None
        with self._lock:
            self._events.write(json.dumps({"kind": kind, **fields}, default=str) + "\n")
            self._events.flush()
            return json.loads(self._answers.readline())

    def audit(self, event: str, arguments: Any) -> None:
        """Report the programs that the backend starts, and the URLs that it opens."""
        if event == "subprocess.Popen":
            words = [arguments[1]] if isinstance(arguments[1], (str, bytes)) else arguments[1]
            folder = os.path.abspath(os.fsdecode(arguments[2] or "."))
            self.send("command", words=[os.fsdecode(word) for word in words], folder=folder)
        elif event == "os.system":
            self.send("command", words=["sh", "-c", os.fsdecode(arguments[0])], folder=os.getcwd())
        elif event == "urllib.Request":
            self.send("download", url=arguments[0])
        elif event == "http.client.send" and isinstance(arguments[1], bytes) and arguments[1][:4] == b"GET ":
            self.send("download", url=os.fsdecode(arguments[1].split()[1]))


def watch_setuptools(reporter: Reporter, wrappers: "dict[str, str]") -> None:
    """Report each setuptools command, with the extensions that the project has declared."""
    distribution = importlib.import_module("setuptools").Distribution  # the backend is about to import it
    run_command = distribution.run_command

    def reporting(self: Any, command: str) -> None:
        if command in ("bdist_wheel", "build", "build_ext"):
            compiled = [each for each in self.ext_modules or () if getattr(each, "sources", None)]
            extensions = list(map(describe, compiled))
            classes = [self.cmdclass[name] for name in self.cmdclass if name.startswith("build")]
            is_stock = all(map(is_stock_command, classes)) and not self.libraries
            pruned = reporter.send("setuptools", command=command, extensions=extensions, is_stock=is_stock)
            for at, flags in pruned or ():
                given = compiled[at].extra_compile_args  # other extensions may share this object
                compiled[at].extra_compile_args = (
                    {**given, "nvcc": flags} if isinstance(given, dict) else flags
                )
            wrap_torchs_compiler(wrappers)
        run_command(self, command)

    distribution.run_command = reporting


def launch_compilers_with(launcher: str, wrappers: "dict[str, str]") -> None:
    """Put the launcher in front of each nvcc, hipcc or key of `wrappers` that the backend starts itself."""
    start = subprocess.Popen.__init__

    def starting(self: Any, args: Any, *more: Any, **options: Any) -> None:
        is_plain = isinstance(args, (list, tuple)) and args and not (more or options.get("executable"))
        program = os.fsdecode(args[0]) if is_plain and len(args) > 2 else ""
        if program in wrappers or os.path.basename(program) in ("nvcc", "hipcc"):
            args = [launcher, *args]
        start(self, args, *more, **options)

    subprocess.Popen.__init__ = starting  # type: ignore[method-assign]


def wrap_torchs_compiler(wrappers: "dict[str, str]") -> None:
    """Make torch write the wrapper of an absolute CXX into its ninja file, if the project has imported it."""
    helper: Any = sys.modules.get("torch.utils.cpp_extension")
    if choose := getattr(helper, "get_cxx_compiler", None):
        helper.get_cxx_compiler = lambda: wrappers.get(choose(), choose())


def is_stock_command(command: type) -> bool:
    """Tell whether a command class compiles only what setuptools or torch would."""
    own = [base for base in command.__mro__ if base.__module__.partition(".")[0] not in _STOCK_PACKAGES]
    return not any(name in vars(base) for base in own for name in _BUILD_METHODS)


def describe(extension: object) -> "dict[str, object]":
    """List an extension's inputs, and the flags that its GPU code will be compiled with."""
    fields = vars(extension)
    flags = fields.get("extra_compile_args") or []
    own = [str(flag) for flag in (flags.get("nvcc", []) if isinstance(flags, dict) else flags)]
    flags = list(own)
    sources, problem = [str(source) for source in fields["sources"]], ""
    # torch adds flags for TORCH_CUDA_ARCH_LIST, unless the project gives its own.
    helper = sys.modules.get("torch.utils.cpp_extension")
    name = "_get_rocm_arch_flags" if getattr(helper, "IS_HIP_EXTENSION", False) else "_get_cuda_arch_flags"
    is_listed = os.environ.get("TORCH_CUDA_ARCH_LIST" if "cuda" in name else "PYTORCH_ROCM_ARCH")
    if is_listed and hasattr(helper, name) and any(source.endswith((".cu", ".hip")) for source in sources):
        try:
            flags += getattr(helper, name)(flags)
        except ValueError as error:
            problem = str(error)
        except Exception:  # if torch cannot tell now, the compiler's own command line will
            flags = []
    links = [*fields.get("libraries", []), *fields.get("extra_objects", [])]
    return {"sources": sources, "own_flags": own, "flags": flags, "links": links, "problem": problem}


if __name__ == "__main__":
    manywheel = Reporter(int(sys.argv[1]), int(sys.argv[2]))
    sys.argv[:] = sys.argv[3:]
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
    backend = os.environ.get("_PYPROJECT_HOOKS_BUILD_BACKEND") or os.environ.get("PEP517_BUILD_BACKEND", "")
    manywheel.send("backend", name=backend)
    # Both are removed, because a build that this one starts may be for another Python.
    sysconfig.get_config_vars().update(json.loads(os.environ.pop("MANYWHEEL_SYSCONFIG", "{}")))
    cache_launcher, compiler_wrappers = json.loads(os.environ.pop("MANYWHEEL_LAUNCHER", '["", {}]'))
    if cache_launcher:
        launch_compilers_with(cache_launcher, compiler_wrappers)
    if "setuptools" in backend:
        watch_setuptools(manywheel, compiler_wrappers)
    sys.addaudithook(manywheel.audit)
    runpy.run_path(sys.argv[0], run_name="__main__")
