"""Run one build: set up its environment and toolkit, call the project's backend, and check the wheel."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from build import BuildBackendException, BuildException, ProjectBuilder
from packaging.requirements import InvalidRequirement
from packaging.version import Version

from manywheel.builder import toolkit
from manywheel.builder.compiler_cache import caching, find_sccache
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
from manywheel.findings import Finding, warning
from manywheel.matrix import Build
from manywheel.matrix.stamp import Stamp
from manywheel.options.build import BuildSettings
from manywheel.progress import Progress
from manywheel.versions import is_same_project
from manywheel.wheel.filename import WheelName


@dataclass(frozen=True)
class BuildOptions(BuildSettings):
    """The settings of one build, and the version that it is for."""

    stamp: Stamp = field(default_factory=Stamp)
    version: str | None = None  # the value of --version; None if the version comes from a git ref


@dataclass(frozen=True)
class BuildReport:
    """The wheel that a build wrote, and the Python, toolkit and torch that it used."""

    build: str
    wheel: Path
    python: str
    toolkit: str
    torch: str
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, object]:
        """Return the fields of `manywheel build --json`."""
        return {**vars(self), "wheel": str(self.wheel), "findings": [f.to_json() for f in self.findings]}


def build_wheel(config: Config, build: Build, options: BuildOptions, progress: Progress) -> BuildReport:
    """Build one wheel of the matrix. It is left in the build's folder, as the backend named it."""
    if platform.machine() != build.lane.arch:
        cause = f"{build.name} must be built on {build.lane.arch}, and this machine is {platform.machine()}"
        image = build.lane.image
        fix = f"run the build in {image}, under QEMU" if image else "run the build on such a machine"
        raise UntestableError.of("wrong-architecture", cause, fix=fix)
    try:
        return _WheelBuild(config, build, options, progress).run()
    except BuildBackendException as problem:
        if isinstance(problem.exception, ManywheelError):
            raise problem.exception from None
        raise FaultError.of("build-failed", f"{problem}: {problem.exception}".strip()) from problem
    except (BuildException, InvalidRequirement) as problem:
        fix = "set `source` in the config to a folder that has a valid pyproject.toml or setup.py"
        raise InputError.of("bad-project", str(problem), file=config.source, fix=fix) from problem


class _WheelBuild:
    """The steps of one build, and the findings that they collect."""

    def __init__(self, config: Config, build: Build, options: BuildOptions, progress: Progress) -> None:
        self._config = config
        self._build = build
        self._lane = build.lane
        self._options = options
        self._progress = progress
        self._catalog = runtimes.load(config.runtimes)
        self._findings: list[Finding] = []
        self._declared = ProjectBuilder(config.source).build_system_requires
        self._workspace = Workspace(build.name, pythons.find(build.python, options.python))

    def run(self) -> BuildReport:
        """Set up the environment, then call the backend between the config's two hooks, and report."""
        workspace = self._workspace
        workspace.variables |= self._config.cache_variables("build")
        workspace.variables |= variables_of(self._build, self._options.stamp)
        home = self._set_up()
        run_hook(self._config, "before_build", workspace.variables)
        launcher = find_sccache(workspace, self._findings) if self._options.sccache else None
        with caching(launcher, workspace):
            wheel = self._call_backend()
        self._check_name_and_tags(WheelName.parse(wheel.name))
        self._check_version(WheelName.parse(wheel.name))
        workspace.variables["MANYWHEEL_WHEEL"] = str(wheel)
        run_hook(self._config, "after_build", workspace.variables)
        workspace.hand_over()
        torch = workspace.distribution(TORCH)
        return BuildReport(
            build=self._build.name,
            wheel=wheel,
            python=workspace.python,
            toolkit=str(home or ""),
            torch=torch.version if torch else "",
            findings=tuple(self._findings),
        )

    def _set_up(self) -> Path | None:
        """Install the build requirements and activate the GPU toolkit. Return the toolkit's folder."""
        workspace, lane = self._workspace, self._lane
        home = toolkit.on_this_machine(lane, workspace, self._findings)
        requirements = [
            *sorted(self._declared),
            *self._options.requires,
            *(text for text in lane.requirements if not home or name_of(text) == TORCH),
            *toolkit.cupti_requirements(self._added_by_repair(), lane, self._catalog),
        ]
        self._progress.stage("setting up")
        if self._options.no_isolation:
            if lane.torch and not checked_torch_version(workspace, lane, self._catalog):
                raise FaultError.of(
                    "build-failed", f"--no-isolation needs torch {lane.torch} to be installed"
                )
        else:
            workspace.isolate(requirements)
        workspace.prepend("PATH", Path(workspace.python).parent)
        self._install(requirements)
        if home := home or toolkit.in_wheels(lane, workspace):
            toolkit.activate(home, lane, workspace)
        toolkit.use_cupti_headers(workspace, lane, self._catalog)
        return home

    def _added_by_repair(self) -> Sequence[str]:
        """Return the requirements that the config's `repair.require` will add to the wheel."""
        required = self._lane.options(self._config, "repair").get("require")
        return required if isinstance(required, tuple) else ()

    def _install(self, requirements: Sequence[str]) -> None:
        if requirements and not self._options.no_isolation:
            install_requirements(self._workspace, self._lane, requirements, self._catalog)

    def _call_backend(self) -> Path:
        workspace, settings = self._workspace, self._options.config_settings
        # In its usual build folder, setuptools would reuse object files from a build of another variant.
        extra_config = workspace.folder / "setuptools.cfg"
        build_base = str(workspace.fresh("setuptools")).replace("%", "%%")
        extra_config.write_text(f"[build]\nbuild_base = {build_base}\n", encoding="utf-8")
        workspace.variables.setdefault("DIST_EXTRA_CONFIG", str(extra_config))
        # Likewise, CMake would reuse the list of GPUs in its cache.
        workspace.variables.setdefault("SKBUILD_BUILD_DIR", str(workspace.fresh("cmake")))

        def runner(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            workspace.run(cmd, "the project's backend", cwd, extra_environ)

        backend = ProjectBuilder(self._config.source, python_executable=workspace.python, runner=runner)
        self._install(sorted(backend.get_requires_for_build("wheel", settings)))
        self._progress.stage("building")
        return Path(backend.build("wheel", workspace.fresh("wheel"), settings))

    def _check_version(self, name: WheelName) -> None:
        """Compare the version that the backend gave the wheel with the one that this build is for.

        A version from a git ref was already compared with the version file, if the project has one.
        """
        decided = self._options.stamp.version
        if not decided or _release_of(decided) == _release_of(name.version):
            return
        cause = (
            f"the project gives itself the version {name.version}, but this build is for version {decided}"
        )
        if self._options.version is not None:
            self._findings.append(
                warning("version-mismatch", cause, fix="make the project read the variable BUILD_VERSION")
            )
        elif version_file.locate(self._config) is None:
            fix = "name the file that holds the project's version, as `release: {version_file: PATH}`"
            raise FaultError.of("version-mismatch", cause, fix=fix)

    def _check_name_and_tags(self, name: WheelName) -> None:
        """Reject a wheel of another project, a pure wheel, or one whose Python tags do not fit the build."""
        build = self._build
        if not is_same_project(name.distribution, self._config.project):
            cause, fix = f"the config's project is {self._config.project}", "correct `project` or `source`"
        elif name.platforms == ("any",):
            cause = "that is a pure wheel, which would be the same for every build"
            fix = "check that the project compiles its extension"
        elif build.suits_python(name):
            return
        elif build.is_abi3:
            cause = f"`abi3` in the config asks for one wheel for Python {build.python} and later"
            fix = f"make the project tag its wheel cp{build.python.replace('.', '')}-abi3, or remove `abi3`"
        else:
            cause = f"this build is for Python {build.python} only, so other builds would write the same file"
            fix = "set `abi3: true` in the config, and remove any free-threaded Python, which cannot use abi3"
        raise FaultError.of("unexpected-wheel", f"the backend wrote {name}, but {cause}", fix=fix)


def _release_of(version: str) -> Version:
    """Return a version without its pre-release, development and local parts."""
    return Version(Version(version).base_version)
