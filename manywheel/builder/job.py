"""One build, from an empty environment to the wheel that the project's backend writes."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

from build import BuildBackendException, BuildException, ProjectBuilder
from packaging.requirements import InvalidRequirement
from packaging.version import Version

from manywheel.builder import toolkit
from manywheel.builder.compiler_cache import caching, find
from manywheel.builder.options import BuildOptions, BuildReport
from manywheel.builder.toolkit import among, use_wheels_headers
from manywheel.builder.variables import variables_of
from manywheel.builder.workspace import Workspace, install, name_of, run_hook, torch_version
from manywheel.catalog import runtimes
from manywheel.catalog.variants import TORCH
from manywheel.config import Config, version_file
from manywheel.environments import pythons
from manywheel.errors import FaultError, InputError, ManywheelError, UntestableError
from manywheel.findings import Finding, warning
from manywheel.matrix import Build
from manywheel.progress import Progress
from manywheel.versions import is_same_project
from manywheel.wheel.filename import WheelName


def build_wheel(config: Config, build: Build, options: BuildOptions, progress: Progress) -> BuildReport:
    """The wheel is left in the build's own folder, under the name that the backend gave it."""
    if platform.machine() != build.lane.arch:
        cause = f"{build.name} must be built on {build.lane.arch}, and this machine is {platform.machine()}"
        raise UntestableError.of("wrong-architecture", cause, fix=f"run it in {build.lane.image}, under QEMU")
    try:
        return _Job(config, build, options, progress).run()
    except BuildBackendException as problem:
        if isinstance(problem.exception, ManywheelError):
            raise problem.exception from None
        raise FaultError.of("build-failed", f"{problem}: {problem.exception}".strip()) from problem
    except (BuildException, InvalidRequirement) as problem:
        fix = "set `source` in the config to the folder of a valid pyproject.toml or setup.py"
        raise InputError.of("bad-project", str(problem), file=config.source, fix=fix) from problem


class _Job:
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
        workspace = self._workspace
        workspace.variables |= self._config.cache_variables("build")
        workspace.variables |= variables_of(self._build, self._options.stamp)
        home = self._set_up()
        run_hook(self._config, "before_build", workspace.variables)
        launcher = find(workspace, self._findings) if self._options.sccache else None
        with caching(launcher, workspace):
            wheel = self._call_backend()
        self._hold_to_the_matrix(WheelName.parse(wheel.name))
        self._compare_versions(WheelName.parse(wheel.name))
        workspace.variables["MANYWHEEL_WHEEL"] = str(wheel)
        run_hook(self._config, "after_build", workspace.variables)
        workspace.hand_over()
        torch = workspace.distribution(TORCH)
        facts = (workspace.python, str(home or ""), torch.version if torch else "")
        return BuildReport(self._build.name, wheel, *facts, tuple(self._findings))

    def _set_up(self) -> Path | None:
        """Returns the toolkit's folder."""
        workspace, lane = self._workspace, self._lane
        home = toolkit.on_this_machine(lane, workspace, self._findings)
        requirements = [
            *sorted(self._declared),
            *self._options.requires,
            *(text for text in lane.requirements if not home or name_of(text) == TORCH),
            *among(self._added_by_repair(), lane, self._catalog),
        ]
        self._progress.stage("setting up")
        if self._options.no_isolation:
            if lane.torch and not torch_version(workspace, lane, self._catalog):
                raise FaultError.of(
                    "build-failed", f"--no-isolation needs torch {lane.torch} to be installed"
                )
        else:
            workspace.isolate(requirements)
        workspace.prepend("PATH", Path(workspace.python).parent)
        self._install(requirements)
        if home := home or toolkit.in_wheels(lane, workspace):
            toolkit.activate(home, lane, workspace)
        use_wheels_headers(workspace, lane, self._catalog)
        return home

    def _added_by_repair(self) -> Sequence[str]:
        required = self._lane.options(self._config, "repair").get("require")
        return required if isinstance(required, tuple) else ()

    def _install(self, requirements: Sequence[str]) -> None:
        if requirements and not self._options.no_isolation:
            install(self._workspace, self._lane, requirements, self._catalog)

    def _call_backend(self) -> Path:
        workspace, settings = self._workspace, self._options.config_settings
        # setuptools would put objects from the last build, for another variant, into this wheel.
        extra_config = workspace.folder / "setuptools.cfg"
        build_base = str(workspace.fresh("setuptools")).replace("%", "%%")
        extra_config.write_text(f"[build]\nbuild_base = {build_base}\n", encoding="utf-8")
        workspace.variables.setdefault("DIST_EXTRA_CONFIG", str(extra_config))
        # So would CMake, from the GPU list in its cache.
        workspace.variables.setdefault("SKBUILD_BUILD_DIR", str(workspace.fresh("cmake")))

        def runner(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            workspace.run(cmd, "the project's backend", cwd, extra_environ)

        backend = ProjectBuilder(self._config.source, python_executable=workspace.python, runner=runner)
        self._install(sorted(backend.get_requires_for_build("wheel", settings)))
        self._progress.stage("building")
        return Path(backend.build("wheel", workspace.fresh("wheel"), settings))

    def _compare_versions(self, name: WheelName) -> None:
        """A ref has been held to the source already, unless no version could be read there."""
        decided = self._options.stamp.version
        if not decided or Version(Version(decided).base_version) == Version(
            Version(name.version).base_version
        ):
            return
        cause = f"the project gives itself the version {name.version}, and this build is of {decided}"
        if self._options.version is not None:
            self._findings.append(
                warning("version-mismatch", cause, fix="make the project read BUILD_VERSION")
            )
        elif version_file.locate(self._config) is None:
            fix = "name the file that states it, as `release: {version_file: PATH}`"
            raise FaultError.of("version-mismatch", cause, fix=fix)

    def _hold_to_the_matrix(self, name: WheelName) -> None:
        build = self._build
        if not is_same_project(name.distribution, self._config.project):
            cause, fix = f"the config's project is {self._config.project}", "correct `project` or `source`"
        elif name.platforms == ("any",):
            cause, fix = (
                "that is a pure wheel, the same for every build",
                "see that the extension is compiled",
            )
        elif build.suits_python(name):
            return
        elif build.is_abi3:
            cause = f"`abi3` promises one wheel for Python {build.python} and later"
            fix = f"make the project tag it cp{build.python.replace('.', '')}-abi3, or remove `abi3`"
        else:
            cause = f"this build is for Python {build.python} alone, so others would give the same file"
            fix = "set `abi3: true` in the config, and list no free-threaded Python that it cannot serve"
        raise FaultError.of("unexpected-wheel", f"the backend wrote {name}, but {cause}", fix=fix)
