"""Time a CUDA lane beside a plain loop of `python -m build` and auditwheel, and beside cibuildwheel.

Run `make bench-build`. Every contender builds and repairs the same wheels, for one GPU, from
packages that were downloaded beforehand. None of them tests its wheels.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml

from adopt.projects import ROOT, adopt
from benchmarks.measure import compile_sources
from benchmarks.report import markdown
from manywheel import config, matrix, source
from manywheel.builder.workspace import variables_of
from manywheel.environments import pythons
from manywheel.matrix.stamp import Stamp
from manywheel.options.workflows import WorkflowBuildOptions
from manywheel.pipeline.build_job import BuildJob
from manywheel.pipeline.lane import LaneRunner
from manywheel.pipeline.machines import machines
from manywheel.progress import SILENT, Progress
from manywheel.threads import usable_cores

FOLDER = ROOT / ".cache/bench-build"
PACKAGES = FOLDER / "packages"
TORCH = "torch==2.14.1"
IMAGE = "localhost/manywheel-test/builder"
MOST_FOR_ALL_PYTHONS, MOST_FOR_A_SECOND_RUN = 1.5, 0.25
_DOWNLOADED = ("build", "cmake", "ninja", "packaging", "scikit-build-core", "setuptools")
_DOWNLOADED_TOO = ("trove-classifiers", "wheel", TORCH)
_SCCACHE = "sccache==0.16.*"
_TOOLKIT = "cuda-toolkit[nvcc,cudart,crt,nvvm,cccl,cublas,nvrtc]==13.0.*"
_NOT_BUNDLED = ("libtorch*", "libc10*", "libcu*", "libnv*")  # manywheel links these, and auditwheel cannot


@dataclass(frozen=True)
class Case:
    """A project, and the few changes that give every contender the same work."""

    fetch: Callable[[Path, str | None], object]
    python_file: str  # the file that is changed before the second run
    # A pattern and its replacement, by file.
    edits: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)  # these replace the config's own
    has_targets: bool = True


CASES = {
    "bitsandbytes": Case(partial(adopt, "bitsandbytes"), "bitsandbytes/__init__.py"),
    # `init` asks for one py3-none wheel of this project. This case shows what each further wheel would cost.
    "bitsandbytes-per-python": Case(
        partial(adopt, "bitsandbytes"),
        "bitsandbytes/__init__.py",
        settings={"py3_none": False},
        has_targets=False,
    ),
    "causal-conv1d": Case(
        partial(adopt, "causal-conv1d"),
        "causal_conv1d/__init__.py",
        {
            "setup.py": (
                r'cc_flag.append\("-gencode"\)\s*cc_flag.append\("arch=compute_(?!90)[^"]*"\)',
                "pass",
            )
        },
    ),
    "python-in-kernels": Case(
        lambda folder, _: shutil.copytree(ROOT / "examples/torch-extension", folder),
        "fused_saxpy/__init__.py",
        {"csrc/saxpy_kernel.cu": ("<torch/library.h>", "<torch/extension.h>")},
        has_targets=False,
    ),
}
CONTENDERS = ("manywheel", "loop", "cibuildwheel")


def main() -> int:
    """Run the chosen cases, print a table, and return 1 if a target is missed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lanes", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--pythons", nargs="+", default=["3.10", "3.11", "3.12", "3.13"], metavar="VERSION")
    parser.add_argument("--git", metavar="URL", help="clone bitsandbytes from here")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - CASES.keys():
        parser.error(f"unknown case {min(unknown)}")
    compile_sources()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # a runner does not set it
    interpreters = {version: pythons.find(version) for version in arguments.pythons}
    _download(interpreters)
    _put_on_path(interpreters)
    results = {}
    for name in arguments.names or CASES:
        with _working_in(_prepare(name, arguments.pythons, arguments.git)):
            results[name] = _measure(CASES[name], interpreters, arguments.only)
        (FOLDER / f"{name}.json").write_text(json.dumps(results[name]))
    table, is_met = _report(results)
    print(f"{usable_cores()} cores, Python {', '.join(arguments.pythons)}\n\n{table}")
    return 0 if is_met else 1


def _download(interpreters: Mapping[str, str]) -> None:
    """Download what the builds install, give each Python an environment with `build`, and then go offline."""
    for version, python in interpreters.items():
        tools = _tools_of(version)
        if not (tools / "bin/pyproject-build").exists():
            subprocess.run([python, "-m", "venv", "--clear", tools], check=True)
            pip = [tools / "bin/python", "-m", "pip", "--quiet"]
            subprocess.run([*pip, "download", "--dest", PACKAGES, *_DOWNLOADED, *_DOWNLOADED_TOO], check=True)
            subprocess.run([*pip, "install", "--upgrade", "pip", "build", "ninja"], check=True)
    install = [sys.executable, "-m", "pip", "--quiet", "install"]
    subprocess.run([*install, "cibuildwheel"], check=True)
    subprocess.run([*install, "--upgrade", "--target", FOLDER / "sccache", _SCCACHE], check=True)
    os.environ["CUDA_HOME"] = str(_toolkit())
    (PACKAGES / "constraints.txt").write_text(f"{TORCH}\n")
    os.environ.update(
        _offline(), PIP_CONFIG_FILE=os.devnull, CONTAINERS_CONF=str(ROOT / "ci/containers.conf")
    )


def _put_on_path(interpreters: Mapping[str, str]) -> None:
    """Put each Python on PATH, as in a builder image, and the sccache that manywheel would install."""
    folder = FOLDER / "bin"
    source.remove(folder)
    folder.mkdir()
    for version, python in interpreters.items():
        (folder / f"python{version}").symlink_to(Path(python).resolve())
    (folder / "sccache").symlink_to(FOLDER / "sccache/bin/sccache")
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def _toolkit() -> Path:
    """Unpack a CUDA toolkit that has the libraries, as a builder image's does, and return its folder."""
    home = FOLDER / "cuda/nvidia/cu13"
    if not (home / "lib64").exists():
        command = [sys.executable, "-m", "pip", "--quiet", "install", "--target", FOLDER / "cuda", _TOOLKIT]
        subprocess.run(command, check=True)
        for library in home.glob("lib/lib*.so.13"):
            library.with_suffix("").symlink_to(library.name)
        (home / "lib64").symlink_to("lib")
    return home


def _offline() -> dict[str, str]:
    constraints = dict.fromkeys(("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), str(PACKAGES / "constraints.txt"))
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(PACKAGES), **constraints}


def _tools_of(version: str) -> Path:
    tag = f"cp{version.replace('.', '')}"
    return FOLDER / f"python/{tag}-{tag}"  # named as in a manylinux image's /opt/python


def _prepare(name: str, versions: Sequence[str], git: str | None) -> Path:
    """Fetch a project, and cut its config down to CUDA 13.0 for one GPU."""
    case, folder = CASES[name], FOLDER / name
    source.remove(folder)
    case.fetch(folder, git)
    for file, (pattern, replacement) in case.edits.items():
        text, count = re.subn(pattern, replacement, (folder / file).read_text())
        assert count, f"{name}'s {file} no longer has {pattern}"
        (folder / file).write_text(text)
    settings = yaml.load((folder / "ci/manywheel.yml").read_text(), yaml.BaseLoader)
    target = {**settings["targets"][-1], "version": "13.0", "cuda_arch": "9.0", "image": "none"}
    settings |= {"python": list(versions), "targets": [target], **case.settings}
    settings |= {"torch": "2.14"} if "torch" in settings else {}
    (folder / "ci/manywheel.yml").write_text(yaml.safe_dump(settings))
    if not (folder / ".git").exists():  # or the build's copy would be taken from manywheel's own repository
        subprocess.run(["git", "init", "--quiet", folder], check=True)
    return folder


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(ROOT)


def _measure(case: Case, interpreters: Mapping[str, str], only: Sequence[str]) -> dict[str, list[float]]:
    """Return each contender's seconds: for each Python where that can be told, otherwise for all of them."""
    loaded = config.load(config.DEFAULT_PATH)
    builds, seconds = matrix.plan(loaded).builds, {}
    variables = {**variables_of(builds[0], Stamp()), "MAX_JOBS": str(usable_cores())}
    if "manywheel" in only:
        seconds["manywheel"] = _lane(loaded, builds)
        with open(case.python_file, "a", encoding="utf-8") as file:
            file.write("\n# changed\n")
        seconds["second run"] = _lane(loaded, builds)
    interpreters = {build.python: interpreters[build.python] for build in builds}
    if "loop" in only:
        seconds["loop"] = [_plain_build(loaded, version, variables) for version in interpreters]
    if (
        "cibuildwheel" in only
        and not subprocess.run(["podman", "image", "exists", IMAGE], check=False).returncode
    ):
        seconds["cibuildwheel"] = [_cibuildwheel(loaded, interpreters, variables)]
    return seconds


class _Stopwatch(Progress):
    """Notes when each Python's build starts."""

    def __init__(self) -> None:
        self.starts: list[float] = []

    def start_wheel(self, name: str) -> None:
        self.starts.append(time.perf_counter())


def _lane(loaded: config.Config, builds: Sequence[matrix.Build]) -> list[float]:
    """Run a workflow's build job. As there, only the compiler cache is left for the next run."""
    watch, wheelhouse = _Stopwatch(), source.WORK_FOLDER / "wheelhouse"
    with machines(None, "", SILENT) as places, open(FOLDER / "manywheel.log", "ab") as log:
        runner = LaneRunner(loaded, places, watch, log=log)
        options = WorkflowBuildOptions(cache_in_releases=True)
        job = BuildJob(runner, builds, options, wheelhouse, FOLDER / "handover", continuation=0)
        job.run({})
    seconds = [end - start for start, end in itertools.pairwise([*watch.starts, time.perf_counter()])]
    for (name, outcome), taken in zip(job.outcomes.items(), seconds, strict=True):
        if outcome.exit_code or not outcome.cache:
            sys.exit(f"{name} failed or used no cache; see {log.name}")
        print(f"{loaded.project} {name}: {taken:.0f} s, {outcome.cache}", flush=True)
    for name in (builds[-1].name, builds[0].lane.name, wheelhouse.name):
        source.remove(source.WORK_FOLDER / name)
    return seconds


def _plain_build(loaded: config.Config, version: str, variables: Mapping[str, str]) -> float:
    tools, copy = _tools_of(version) / "bin", _fresh_copy(loaded)
    script = f"{tools}/python -m build --wheel && {_auditwheel('dist/*.whl', 'wheelhouse')}"
    return _timed(["bash", "-c", script], copy, {**variables, "PATH": _path(tools)}, wheels=1)


def _cibuildwheel(
    loaded: config.Config, interpreters: Mapping[str, str], variables: Mapping[str, str]
) -> float:
    """Run cibuildwheel in the tests' image, with this machine's Pythons, toolkit and auditwheel mounted."""
    first = _tools_of(next(iter(interpreters)))
    prefixes = {Path(python).resolve().parents[1] for python in (sys.executable, *interpreters.values())}
    mounts = [f"{path}:{path}:ro" for path in {*prefixes, sys.prefix, FOLDER, os.environ["CUDA_HOME"]}]
    folders = {_tools_of(version).name: _tools_of(version) for version in interpreters}
    mounts += [f"{path}:/opt/python/{name}:ro" for name, path in {"cp39-cp39": first, **folders}.items()]
    inside = {**variables, **_offline(), "CUDA_HOME": os.environ["CUDA_HOME"]}
    assignments = [f"{name}={shlex.quote(value)}" for name, value in inside.items()]
    settings = {
        "CIBW_BUILD": " ".join(f"{name.partition('-')[0]}-manylinux_x86_64" for name in folders),
        "CIBW_CONTAINER_ENGINE": "podman; create_args: " + " ".join(f"-v '{mount}'" for mount in mounts),
        "CIBW_MANYLINUX_X86_64_IMAGE": IMAGE,
        "CIBW_ENVIRONMENT": " ".join(
            [*assignments, f"PATH=$PATH:$CUDA_HOME/bin:{first}/bin:{sys.prefix}/bin"]
        ),
        "CIBW_REPAIR_WHEEL_COMMAND": _auditwheel("{wheel}", "{dest_dir}"),
        "CIBW_AUDIT_COMMAND": "",
    }
    return _timed([sys.executable, "-m", "cibuildwheel"], _fresh_copy(loaded), settings, len(interpreters))


def _auditwheel(wheel: str, folder: str) -> str:
    excluded = " ".join(f"--exclude '{glob}'" for glob in _NOT_BUNDLED)
    return f"{sys.prefix}/bin/auditwheel repair --plat manylinux_2_36_x86_64 {excluded} -w {folder} {wheel}"


def _path(first: Path) -> str:
    return f"{first}:{os.environ['CUDA_HOME']}/bin:{os.environ['PATH']}:{sys.prefix}/bin"


def _fresh_copy(loaded: config.Config) -> Path:
    return source.copy_repository(loaded, FOLDER / "copy", with_ignored=False)[0]


def _timed(command: Sequence[str], folder: Path, variables: Mapping[str, str], wheels: int) -> float:
    start = time.perf_counter()
    with open(FOLDER / "peers.log", "ab") as log:
        done = subprocess.run(
            command, cwd=folder, env={**os.environ, **variables}, stdout=log, stderr=log, check=False
        )
    seconds = time.perf_counter() - start
    if done.returncode or len(list(folder.glob("wheelhouse/*.whl"))) != wheels:
        sys.exit(f"{shlex.join(command)} did not write its wheels; see {log.name}")
    print(f"{shlex.join(command)[:70]}: {seconds:.0f} s", flush=True)
    return seconds


def _report(results: Mapping[str, Mapping[str, Sequence[float]]]) -> tuple[str, bool]:
    """Return the table of results, and whether every target is met."""
    rows = [
        ["Project", "One Python", "Lane", "vs one Python", "Second run", "vs first", "Loop", "cibuildwheel"]
    ]
    is_met = True
    for name, seconds in results.items():
        ours = ["-"] * 5
        if "manywheel" in seconds:
            one, lane, second = seconds["manywheel"][0], sum(seconds["manywheel"]), sum(seconds["second run"])
            ours = [
                f"{one:.0f} s",
                f"{lane:.0f} s",
                f"{lane / one:.2f}x",
                f"{second:.0f} s",
                f"{second / lane:.2f}x",
            ]
            for at, ratio, most in (
                (2, lane / one, MOST_FOR_ALL_PYTHONS),
                (4, second / lane, MOST_FOR_A_SECOND_RUN),
            ):
                if CASES[name].has_targets and ratio > most:
                    ours[at], is_met = f"{ours[at]}, over {most}x", False
        peers = (f"{sum(seconds[peer]):.0f} s" if peer in seconds else "-" for peer in CONTENDERS[1:])
        rows.append([name, *ours, *peers])
    return markdown(rows), is_met


if __name__ == "__main__":
    sys.exit(main())
