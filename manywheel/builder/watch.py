"""Watch a build backend at work, and stop it as soon as its wheel is bound to be wrong.

Three mistakes would otherwise show only after hours of compiling, or never: a GPU build that compiles no
kernels, compiler flags that leave out a declared GPU, and a setup.py that downloads a wheel instead of
building one. Where the backend's plan cannot be read, nothing is assumed, and the finished wheel is checked.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from manywheel import process
from manywheel.builder.project import hints
from manywheel.environments.standalone import WATCHED_HOOK
from manywheel.errors import FaultError
from manywheel.findings import Finding, warning
from manywheel.gpucode.flags import missed_gpus, without_unneeded_gencodes
from manywheel.matrix import Lane
from manywheel.text import decode, first_few, masked
from manywheel.versions import is_same_project

_POLL_SECONDS = 0.1
_HINTS_SHOWN = 4
_WHEEL_URL = re.compile(r"\S*/(?P<project>[\w.]+)-[^/\s]+\.whl")
_GPU_SOURCE = re.compile(r"\.(cu|hip)\b")
_GPU_COMPILER = re.compile(r"(?:^|[\s/])(nvcc|hipcc)\s")
_BUILD_TOOL = re.compile(
    r"(?:^|[\s/-])(g?cc|[cg]\+\+|clang(\+\+)?|icpx|nvcc|hipcc|c?make|ninja|meson|cargo|bazel)\s"
)
# A plan that mentions none of these is for the CPU alone. `-stamp` marks a CMake project that builds others.
_MAY_USE_A_GPU = re.compile(r"\.(cu|hip|o|a)$|\.(cu|hip)\b|nvcc|hipcc|offload-arch|cudart|amdhip64|-stamp\b")
# A step of a plan that hands over to a script or another build tool may compile anything.
_OPAQUE_STEP = re.compile(r"(COMMAND =|&&) \S*\b(g?make|ninja|(ba)?sh|cargo|\w+\.sh)(\s|$)")
_PREBUILT_SUFFIXES = (".so", ".a", ".cubin", ".fatbin", ".hsaco")
# These commands only try the compiler out, or compile a file that is meant for one kind of GPU.
_NOT_TYPICAL = re.compile(r"CMakeFiles|cmTC_|sanitycheck|conftest|(sm|gfx)_?\d\d\w*\.(cu|hip|o)\b")
# Each of these backends configures one project, so its plan shows everything that will be compiled.
_BACKENDS_WITH_ONE_PLAN = ("scikit_build_core", "mesonpy")


def no_kernels(
    lane: Lane, project: Path, variables: Mapping[str, str], evidence: str, *, is_early: bool = False
) -> FaultError:
    """Return the error for a GPU build without GPU code, with what in the project is the likely cause."""
    gates = hints.gpu_gates(project, lane.accelerator.name, variables)[:_HINTS_SHOWN]
    cause = f"this {lane.parts.base} build compiles no GPU kernels: {evidence}"
    fix = (
        "set the project's own switch under `env` or `build.config_settings`; "
        "if the wheel is not meant to hold kernels, set `check: {ignore: no-device-code}`"
    )
    fix += "; if a later step compiles them, set `build: {early_checks: false}`" * is_early
    return FaultError.of("no-kernels", _with_hints(cause, gates), fix=fix)


class BackendWatcher:
    """Runs the hook that builds a wheel, and judges each thing that the backend is about to do.

    `expects_kernels` and `expects_gpus` turn on the two checks of a GPU build.
    `prunes` is the config's `build.prune_archs`.
    """

    def __init__(
        self, lane: Lane, name: str, project: Path, *, expects_kernels: bool, expects_gpus: bool, prunes: bool
    ) -> None:
        self._lane, self._name, self._project = lane, name, project
        has_gpu_list = bool(lane.accelerator.gpu_key and lane.gpus)
        self._doubts_kernels = expects_kernels and has_gpu_list
        self._doubts_gpus = expects_gpus and has_gpu_list
        self._prunes = prunes and has_gpu_list and lane.accelerator.has_ptx
        self._variables: Mapping[str, str] = {}
        self._backend = ""
        self._downloaded = ""  # the URL of the project's wheel, until a compiler runs after all
        self._has_unbuilt_extensions = False
        self.warnings: list[Finding] = []

    def run(self, command: Sequence[str], folder: str | None, variables: Mapping[str, str]) -> None:
        """Run the backend's hook. Raise FaultError if it fails, or if it had to be stopped."""
        self._variables = variables
        (events, their_events), (their_answers, answers) = os.pipe(), os.pipe()
        theirs = (their_events, their_answers)
        watched = [command[0], str(WATCHED_HOOK), *map(str, theirs), *command[1:]]
        with contextlib.ExitStack() as stack:
            for descriptor in theirs:
                stack.callback(os.close, descriptor)
            lines = stack.enter_context(open(events, "rb"))
            replies = stack.enter_context(open(answers, "w", encoding="ascii"))
            options = {"env": variables, "cwd": folder, "stdout": process.STDERR, "pass_fds": theirs}
            child = stack.enter_context(process.started(watched, **options))
            while child.poll() is None:
                if select.select([lines], [], [], _POLL_SECONDS)[0]:
                    self._judge(event := json.loads(lines.readline()))
                    print(json.dumps(self._pruned_flags(event)), file=replies, flush=True)
                elif self._doubts_gpus:  # make and shell scripts start compilers without telling us
                    for line in _command_lines(child.pid):
                        self._judge_compiler(line)
        if self._downloaded or (self._has_unbuilt_extensions and not child.returncode):
            raise self._not_built(succeeded=not child.returncode)
        process.require_success(child.returncode, "the project's backend", "build-failed")

    def _judge(self, event: Mapping[str, Any]) -> None:
        if event["kind"] == "backend":
            self._backend = event["name"]
        elif event["kind"] == "download":
            self._note_download(event["url"])
        elif event["kind"] == "setuptools":
            self._has_unbuilt_extensions = event["command"] == "bdist_wheel" and bool(event["extensions"])
            if event["command"] != "bdist_wheel" and event["extensions"]:
                self._judge_extensions(event["extensions"], event["is_stock"])
        else:
            line = " ".join(event["words"])
            self._note_download(line)
            if _BUILD_TOOL.search(line):
                self._downloaded = ""
            self._judge_compiler(line)
            if (self._doubts_kernels or self._doubts_gpus) and (
                plan := _plan_of(event["words"], event["folder"])
            ):
                self._judge_plan(plan)

    def _pruned_flags(self, event: Mapping[str, Any]) -> list[tuple[int, list[str]]]:
        """Return the position of each extension whose flags `prune_archs` changes, and its new flags."""
        if not self._prunes or event["kind"] != "setuptools":
            return []
        own = [each["own_flags"] for each in event["extensions"]]
        pruned = (without_unneeded_gencodes(flags, self._lane.gpus) for flags in own)
        return [(at, flags) for at, flags in enumerate(pruned) if flags != own[at]]

    def _note_download(self, text: str) -> None:
        for found in filter(None, map(_WHEEL_URL.match, unquote(text).split())):
            is_remote = "://" in found[0] or found[0] == unquote(text).partition("?")[0]
            if is_remote and is_same_project(found["project"], self._name):
                self._downloaded = self._downloaded or found[0]

    def _judge_extensions(self, extensions: Sequence[Mapping[str, Any]], is_stock: bool) -> None:
        """Judge all of a setuptools project's extensions together, since each may serve different GPUs."""
        with_kernels = [each for each in extensions if any(map(_GPU_SOURCE.search, each["sources"]))]
        if problem := next((each["problem"] for each in with_kernels if each["problem"]), ""):
            cause = f"this torch cannot compile for all of {self._lane.gpu_list}: {problem}"
            fix = f"change `{self._lane.accelerator.gpu_key}`, or build against a newer torch"
            raise FaultError.of("gpu-flags-missing", cause, fix=fix)
        if with_kernels and all(each["flags"] for each in with_kernels):
            self._judge_flags(" ".join(flag for each in with_kernels for flag in each["flags"]))
        inputs = [name for each in extensions for name in (*each["sources"], *each["links"])]
        if is_stock and not any(map(_MAY_USE_A_GPU.search, inputs)):
            self._stop_without_kernels("setup.py lists no .cu or .hip file for any extension")
        self._doubts_kernels = False

    def _judge_plan(self, plan: str) -> None:
        is_whole = self._backend.startswith(_BACKENDS_WITH_ONE_PLAN) and not _OPAQUE_STEP.search(plan)
        if is_whole and not _MAY_USE_A_GPU.search(plan):
            self._stop_without_kernels("the project was configured without any .cu or .hip file")
        self._doubts_kernels = False
        self._judge_flags(plan)

    def _judge_compiler(self, line: str) -> None:
        if _GPU_COMPILER.search(line) and _GPU_SOURCE.search(line):
            self._doubts_kernels = False
            if not _NOT_TYPICAL.search(line):
                self._judge_flags(line)

    def _judge_flags(self, flags: str) -> None:
        added = (self._variables.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        verdict = self._doubts_gpus and missed_gpus(" ".join([flags, *added]), self._lane.gpus)
        if not verdict:
            return
        self._doubts_gpus = False
        if not (verdict.missed or verdict.ptx_only):
            return
        lane = self._lane
        cause = (
            f"`{lane.accelerator.gpu_key}` declares {', '.join(verdict.missed or verdict.ptx_only)}, "
            f"but the project's compiler flags are only for {first_few(verdict.targets, 12)}"
        )
        toolkit = lane.parts.toolkit_version
        settings = hints.gpu_list_settings(self._project, lane.accelerator.name, toolkit)[:_HINTS_SHOWN]
        fix = "pass the list to the project with `gpu_env`, or declare only what it builds"
        if verdict.missed:
            fix += "; if other files are compiled for the rest, set `build: {early_checks: false}`"
            raise FaultError.of("gpu-flags-missing", _with_hints(cause, settings), fix=fix)
        cause = _with_hints(f"{cause}, so users' drivers will have to compile the PTX", settings)
        self.warnings.append(warning("gpu-flags-missing", cause, fix=fix))

    def _stop_without_kernels(self, evidence: str) -> None:
        # A hook may have compiled the kernels already.
        files = (name for _, _, names in os.walk(self._project) for name in names)
        if self._doubts_kernels and not any(name.endswith(_PREBUILT_SUFFIXES) for name in files):
            raise no_kernels(self._lane, self._project, self._variables, evidence, is_early=True)

    def _not_built(self, succeeded: bool) -> FaultError:
        if not self._downloaded:
            cause = "setup.py produced a wheel without compiling its extensions, so it took a prebuilt one"
        else:
            verb = "downloaded" if succeeded else "failed after it tried to download"
            cause = f"the project {verb} {masked(self._downloaded)} instead of compiling this source"
        switches = hints.force_build_switches(self._project)[:_HINTS_SHOWN]
        fix = "under `env`, set the project's variable that forces a build"
        return FaultError.of("wheel-downloaded", _with_hints(cause, switches), fix=fix)


def _plan_of(words: Sequence[str], folder: str) -> str:
    """Return the text of the build files that a call of `cmake --build`, ninja or make is about to run."""
    tool = os.path.basename(words[0])
    flag = "--build" if tool == "cmake" else "-C"
    if flag in words[:-1]:
        folder = os.path.join(folder, words[words.index(flag) + 1])
    elif tool == "cmake" or "--version" in words:
        return ""
    if tool not in ("cmake", "ninja", "ninja-build", "make", "meson"):
        return ""
    files = [Path(folder, "build.ninja"), Path(folder, "CMakeFiles/rules.ninja")]
    if Path(folder, "CMakeCache.txt").is_file() and not files[0].is_file():
        files = [file for name in ("flags.make", "build.make") for file in Path(folder).rglob(name)]
    return "\n".join(decode(file.read_bytes()) for file in files if file.is_file())


def _command_lines(pid: int) -> Iterator[str]:
    for child in process.descendants(pid):
        with contextlib.suppress(OSError):
            yield decode(Path(f"/proc/{child}/cmdline").read_bytes()).replace("\0", " ")


def _with_hints(cause: str, likely: Sequence[str]) -> str:
    return "\n".join([f"{cause}. The likely cause:", *likely]) if likely else cause
