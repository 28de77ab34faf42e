"""Run one build: copy the source, set up an environment and a toolkit, and call the project's backend."""

from __future__ import annotations

import contextlib
import os
import platform
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from build import BuildBackendException, BuildException, ProjectBuilder
from packaging.requirements import InvalidRequirement
from packaging.version import Version

from manywheel import source
from manywheel.builder import resources, toolkit
from manywheel.builder.compiler_cache import CacheUse, CompilerCache
from manywheel.builder.project.files import ProjectFiles, table
from manywheel.builder.watch import BackendWatcher
from manywheel.builder.workspace import (
    Workspace,
    checked_torch_version,
    install_requirements,
    name_of,
    run_hook,
    variables_of,
)
from manywheel.catalog import runtimes
from manywheel.catalog.variants import TORCH
from manywheel.config import Config, version_file
from manywheel.environments import pythons
from manywheel.errors import FaultError, InputError, ManywheelError, UntestableError
from manywheel.findings import Finding, error, note, warning
from manywheel.matrix import Build
from manywheel.matrix.model import SDIST, python_order
from manywheel.matrix.stamp import Stamp
from manywheel.options.build import BuildSettings
from manywheel.progress import Progress
from manywheel.text import count, first_few, parse_size
from manywheel.versions import is_same_project
from manywheel.wheel.filename import WheelName


@dataclass(frozen=True)
class BuildOptions(BuildSettings):
    """The settings of one build, and the version that it is for."""

    stamp: Stamp = field(default_factory=Stamp)
    version: str | None = None  # the value of --version; None if the version comes from a git ref
    source_copy: Path | None = None  # a copy of the repository that the caller has made for this build
    ignored_codes: Sequence[str] = ()  # the findings that `check` is told to ignore


@dataclass(frozen=True)
class BuildReport:
    """The wheel or sdist that a build wrote, and the Python, toolkit and torch that it used."""

    build: str
    wheel: Path
    python: str
    toolkit: str
    torch: str
    findings: tuple[Finding, ...]
    cache: CacheUse | None = None

    def to_json(self) -> dict[str, object]:
        """Return the fields of `manywheel build --json`."""
        fields = {**vars(self), "findings": [f.to_json() for f in self.findings]}
        fields["cache"] = self.cache and self.cache.to_json()
        fields[SDIST if self.build == SDIST else "wheel"] = str(fields.pop("wheel"))
        return fields


def require_tools(build: Build, named_python: str | None) -> str:
    """Return a build's Python. Raise an error unless this machine has it, the processor and the toolkit."""
    if platform.machine() != build.lane.arch:
        cause = f"{build.name} must be built on {build.lane.arch}, and this machine is {platform.machine()}"
        fix = "use `manywheel run`, which builds under QEMU" if build.lane.image else "use such a machine"
        raise UntestableError.of("wrong-architecture", cause, fix=fix)
    python = _python_for(build, named_python)
    toolkit.on_this_machine(build.lane, {**os.environ, **build.lane.variables}, [])
    return python


def build_wheel(config: Config, build: Build, options: BuildOptions, progress: Progress) -> BuildReport:
    """Build one wheel of the matrix. It is left in the build's folder, as the backend named it."""
    options = replace(options, python=require_tools(build, options.python))
    with _backend_errors(config), resources.until_the_deadline():
        job = _ProjectBuild(config, build, build.name, options, progress)
        job.prepare()
        return job.report(job.make_wheel(job.project))


def build_sdist(
    config: Config, build: Build, options: BuildOptions, progress: Progress, *, prove: bool
) -> BuildReport:
    """Build the sdist in the environment of `build`. With `prove`, also build that wheel from the sdist."""
    options = replace(options, python=require_tools(build, options.python))
    unlabelled = replace(build, lane=replace(build.lane, label=""))
    with _backend_errors(config):
        job = _ProjectBuild(config, unlabelled, SDIST, options, progress)
        job.prepare()
        sdist = job.make_sdist()
    try:
        with _backend_errors(config):
            if prove:
                job.make_wheel(job.unpack(sdist))
    except ManywheelError as problem:
        cause = f"{build.name} cannot be built from {sdist.name}"
        fix = "if it builds from the checkout, add the missing files to the sdist, as with MANIFEST.in"
        raise FaultError(*problem.findings, error("sdist-incomplete", cause, fix=fix)) from problem
    return job.report(sdist)


def _python_for(build: Build, named: str | None) -> str:
    """Return the path of the Python to build with. Any of the Pythons that share a py3-none wheel will do."""
    find = partial(pythons.find, named=named, with_torch=build.lane.torch_in_image)
    for version in sorted(build.serves, key=python_order) if build.lane.py3_none else ():
        with contextlib.suppress(ManywheelError):
            return find(version)
    return find(build.python)


@contextlib.contextmanager
def _backend_errors(config: Config) -> Iterator[None]:
    """Turn the exceptions of the `build` library into ours."""
    try:
        yield
    except BuildBackendException as problem:
        if isinstance(problem.exception, ManywheelError):
            raise problem.exception from None
        raise FaultError.of("build-failed", f"{problem}: {problem.exception}".strip()) from problem
    except (BuildException, InvalidRequirement) as problem:
        fix = "set `source` in the config to a folder that has a valid pyproject.toml or setup.py"
        raise InputError.of("bad-project", str(problem), file=config.source, fix=fix) from problem


class _ProjectBuild:
    """The steps of one build, in the folder `.manywheel/NAME`, and the findings that they collect."""

    def __init__(
        self, config: Config, build: Build, name: str, options: BuildOptions, progress: Progress
    ) -> None:
        self._config, self._build, self._lane, self._name = config, build, build.lane, name
        self._options, self._progress = options, progress
        self._catalog = runtimes.load(config.runtimes)
        self._findings: list[Finding] = []
        self._home: Path | None = None
        self._jobs = "1"
        self._installed: set[str] = set()
        assert options.python
        self._workspace = Workspace(name, options.python)
        self._cache = CompilerCache(self._workspace, self._lane, self._findings)
        self._copy = options.source_copy or self._copy_source()
        self.project = source.project_folder(config, self._copy)

    def prepare(self) -> None:
        """Set up the environment and the toolkit, and run the `before_build` hook."""
        variables = self._workspace.variables
        own_flags = variables.get("NVCC_APPEND_FLAGS")
        variables |= self._config.cache_variables("build") | variables_of(self._build, self._options.stamp)
        self._cache.drop_remote_settings_if_asked()
        if own_flags and own_flags != variables["NVCC_APPEND_FLAGS"]:  # an image's nvcc may depend on them
            variables["NVCC_APPEND_FLAGS"] += f" {own_flags}"
        per_job = self._options.memory_per_job or ("4GB" if self._lane.accelerator.compiler else "2GB")
        self._jobs = resources.parallel_jobs(variables, parse_size(per_job) or 0, self._findings)
        for name in (*resources.JOB_VARIABLES, "CARGO_BUILD_JOBS"):
            variables.setdefault(name, self._jobs)
        self._set_up()
        run_hook(self._config, "before_build", variables, self._copy)

    def make_wheel(self, project: Path) -> Path:
        """Build the wheel of the project in this folder, check its name, and run the `after_build` hook."""
        workspace, uses_meson = self._workspace, (project / "meson.build").is_file()
        with contextlib.ExitStack() as stack:
            stack.enter_context(resources.explaining_kills(self._jobs))
            if self._options.sccache:
                # `run` and the workflows repair the wheel at once, and nobody sees what that strips.
                is_stripped = workspace.is_in_lane and self._lane.options(self._config, "repair").get("strip")
                may_install = not self._options.no_isolation
                stack.enter_context(
                    self._cache.enabled(
                        may_install=may_install, uses_meson=uses_meson, keeps_debug=not is_stripped
                    )
                )
            elif uses_meson:
                self._cache.hide_from_meson()
            with _backend_errors(self._config):
                wheel = self._call_backend("wheel", project)
        self._findings += [*self._python_in_kernels(project), *self._flags_that_differ(project)]
        self._check_name_and_tags(WheelName.parse(wheel.name))
        self._check_version(WheelName.parse(wheel.name).version)
        run_hook(
            self._config, "after_build", workspace.variables | {"MANYWHEEL_WHEEL": str(wheel)}, self._copy
        )
        workspace.hand_over(self._copy)
        return wheel

    def make_sdist(self) -> Path:
        """Build the sdist. Unlike a wheel, it keeps the version that the project gives it."""
        sdist = self._call_backend("sdist", self.project)
        version, decided = sdist.name.removesuffix(".tar.gz").rpartition("-")[2], self._options.stamp.version
        if decided and version != decided:
            cause = f"the sdist has the project's own version, {version}, and not {decided} like the wheels"
            fix = "make the project read the variable BUILD_VERSION"
            self._findings.append(warning("version-mismatch", cause, fix=fix))
        return sdist

    def unpack(self, sdist: Path) -> Path:
        """Unpack the sdist, and return the project's folder in it."""
        folder = self._workspace.fresh("unpacked")
        with tarfile.open(sdist) as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # from Python 3.11.4
            archive.extractall(folder)
        return next(folder.iterdir())

    def report(self, result: Path) -> BuildReport:
        """Describe the finished build."""
        torch = self._workspace.distribution(TORCH)
        return BuildReport(
            build=self._name,
            wheel=result,
            python=self._workspace.python,
            toolkit=str(self._home or ""),
            torch=torch.version if torch else "",
            findings=tuple(dict.fromkeys(self._findings)),
            cache=self._cache.use,
        )

    def _python_in_kernels(self, project: Path) -> Iterator[Finding]:
        """Name the headers that keep the lane's Pythons from sharing their GPU code."""
        includes = self._cache.headers_that_bring_python(project)
        if not includes or not self._lane.builds[1:]:
            return
        cause = (
            f"GPU code is compiled again for each of {len(self._lane.builds)} Pythons, "
            f"because it depends on Python.h: {first_few(includes)}"
        )
        fix = "keep the Python bindings in a .cpp file"
        fix += ", and include <torch/all.h> in the kernels instead" * ("torch/" in " ".join(includes))
        if self._lane.options(self._config, "build").get("job_per_python"):
            yield note("kernels-include-python", cause, fix=f"{fix}; then remove `build.job_per_python`")
        else:
            fix += "; or set `build: {job_per_python: true}`, so that the workflows compile side by side"
            yield warning("kernels-include-python", cause, fix=fix)

    def _flags_that_differ(self, project: Path) -> Iterator[Finding]:
        """Explain the misses of a setuptools project whose Pythons were themselves compiled differently."""
        backend = table(ProjectFiles(project).pyproject, "build-system").get("build-backend", "setuptools")
        if not (self._cache.use and self._workspace.is_in_lane and str(backend).startswith("setuptools")):
            return
        if (difference := self._cache.differing_flags(self._build.python)) and self._cache.use.misses:
            cause = f"setuptools compiles C and C++ again for this Python, because {difference}"
            fix = "to share those objects too, use Pythons from one source, such as a manylinux image's"
            yield note("compiler-flags-differ", cause, fix=fix)

    def _copy_source(self) -> Path:
        # The caller may have just generated files that git ignores, so they count as source here.
        self._progress.stage("copying the source")
        destination = self._workspace.folder / "source"
        copy, warnings = source.copy_repository(
            self._config, destination, with_ignored=True, outputs=[self._options.outdir]
        )
        self._findings += warnings
        return copy

    def _set_up(self) -> None:
        """Install the build requirements and activate the GPU toolkit."""
        workspace, lane = self._workspace, self._lane
        home = toolkit.on_this_machine(lane, workspace.variables, self._findings)
        requirements = [
            *sorted(ProjectBuilder(self.project).build_system_requires),
            *self._options.requires,
            *(text for text in lane.requirements if not home or name_of(text) == TORCH),
            *toolkit.cupti_requirements(self._added_by_repair(), lane, self._catalog),
        ]
        if not any(name_of(text) == TORCH for text in requirements) and not lane.torch_in_image:
            requirements += toolkit.missing_library_wheels(lane, home, self.project)  # torch brings its own
        self._progress.stage("setting up")
        if self._options.no_isolation:
            if lane.torch and not checked_torch_version(workspace, lane, self._catalog):
                raise FaultError.of(
                    "build-failed", f"--no-isolation needs torch {lane.torch} to be installed"
                )
        else:
            workspace.isolate(requirements, inherits=lane.torch_in_image)
        workspace.prepend("PATH", Path(workspace.python).parent)
        self._install(requirements)
        self._home = home or toolkit.in_wheels(lane, workspace)
        if self._home:
            toolkit.activate(self._home, lane, workspace)
            toolkit.complete_from_wheels(self._home, lane, workspace)
        toolkit.use_cupti_headers(workspace, lane, self._catalog)

    def _added_by_repair(self) -> Sequence[str]:
        """Return the requirements that the config's `repair.require` will add to the wheel."""
        required = self._lane.options(self._config, "repair").get("require")
        return required if isinstance(required, tuple) else ()

    def _install(self, requirements: Sequence[str]) -> None:
        if {*requirements} - self._installed and not self._options.no_isolation:
            install_requirements(self._workspace, self._lane, requirements, self._catalog)
            self._installed.update(requirements)

    def _call_backend(self, kind: Literal["wheel", "sdist"], project: Path) -> Path:
        """Have the project's backend build a `wheel` or an `sdist`."""
        workspace, options = self._workspace, self._options
        watcher = BackendWatcher(
            self._lane,
            self._config.project,
            project,
            expects_kernels=options.early_checks and "no-device-code" not in options.ignored_codes,
            expects_gpus=options.early_checks and "gpu-not-served" not in options.ignored_codes,
            prunes=options.prune_archs,
        )

        def runner(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            if "build_wheel" in cmd:
                watcher.run(cmd, cwd, {**workspace.variables, **(extra_environ or {})})
            else:
                workspace.run(cmd, "the project's backend", cwd, extra_environ)

        self._use_empty_build_folders()
        backend = ProjectBuilder(project, python_executable=workspace.python, runner=runner)
        settings = {**self._settings_for_meson(project, kind), **options.config_settings}
        self._install(sorted(backend.get_requires_for_build(kind, settings)))
        building = f"building, with {count(int(self._jobs), 'compiler')} at a time"
        self._progress.stage(building if kind == "wheel" else "making the sdist")
        built = Path(backend.build(kind, workspace.fresh(kind), settings))
        self._findings += watcher.warnings
        return built

    def _use_empty_build_folders(self) -> None:
        """Keep setuptools and CMake from reusing what a build in the checkout left, and the copy has too."""
        workspace = self._workspace
        extra_config = workspace.folder / "setuptools.cfg"
        base = str(workspace.fresh("setuptools")).replace("%", "%%")
        # The usual name of the folder for objects has the Python version in it, and compilers run there.
        extra_config.write_text(f"[build]\nbuild_base = {base}\nbuild_temp = {base}/temp\n", encoding="utf-8")
        workspace.variables.setdefault("DIST_EXTRA_CONFIG", str(extra_config))
        workspace.variables.setdefault("SKBUILD_BUILD_DIR", str(workspace.fresh("cmake")))

    def _settings_for_meson(self, project: Path, kind: str) -> dict[str, str]:
        """Give meson-python a build folder with a fixed name, and the job count. It reads no variables."""
        pyproject = ProjectFiles(project).pyproject
        if kind != "wheel" or table(pyproject, "build-system").get("build-backend") != "mesonpy":
            return {}
        settings = {"build-dir": str(self._workspace.fresh("meson"))}
        if "builddir" in self._options.config_settings:  # the older name of that setting
            settings.clear()
        if "compile" not in table(pyproject, "tool", "meson-python", "args"):
            settings["compile-args"] = f"-j{self._jobs}"
        return settings

    def _check_version(self, version: str) -> None:
        """Compare the version that the backend gave the wheel with the one that this build is for.

        A version from a git ref was already compared with the version file, if the project has one.
        """
        decided = self._options.stamp.version
        if not decided or _release_of(decided) == _release_of(version):
            return
        cause = f"the project gives itself the version {version}, but this build is for version {decided}"
        if self._options.version is not None:
            self._findings.append(
                warning("version-mismatch", cause, fix="make the project read the variable BUILD_VERSION")
            )
        elif version_file.locate(self._config, source.source_root(self._config, self._copy)) is None:
            fix = "name the file that holds the project's version, as `release: {version_file: PATH}`"
            raise FaultError.of("version-mismatch", cause, fix=fix)

    def _check_name_and_tags(self, name: WheelName) -> None:
        """Reject a wheel of another project, a pure wheel, or one whose Python tags do not fit the build."""
        build, tag = self._build, f"cp{self._build.python.replace('.', '')}"
        if not is_same_project(name.distribution, self._config.project):
            cause, fix = f"the config's project is {self._config.project}", "correct `project` or `source`"
        elif name.platforms == ("any",):
            cause = "that is a pure wheel, which would be the same for every build"
            fix = "check that the project compiles its extension"
        elif build.suits_python(name) or self._lane.py3_none:  # a py3-none wheel gets its tag afterwards
            return
        elif build.is_abi3:
            cause = f"`abi3` in the config asks for one wheel for Python {build.python} and later"
            fix = (
                f"make the project tag its wheel {tag}-abi3, or remove `abi3`; "
                "if only later Pythons use the stable ABI, name the first, as in `abi3: 3.12`"
            )
        else:
            cause = f"this build is for Python {build.python} only, so other builds would write the same file"
            fix = "set `abi3: true` in the config, and remove any free-threaded Python, which cannot use abi3"
            if "none" in name.abis:
                fix = "set `py3_none: true` in the config"
        raise FaultError.of("unexpected-wheel", f"the backend wrote {name}, but {cause}", fix=fix)


def _release_of(version: str) -> Version:
    """Return a version without its pre-release, development and local parts."""
    return Version(Version(version).base_version)
