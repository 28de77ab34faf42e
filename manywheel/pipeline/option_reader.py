"""Read a command's options from its flags, the environment, the config and the build that `--build` names.

The command line and the Python API both get their options here. `options.merge` decides which source wins.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel.errors import InputError
from manywheel.findings import Finding, warning
from manywheel.options.common import ConfigChoice, default_config
from manywheel.options.merge import Implied, Setting, Table, merge
from manywheel.options.table import OptionTable

if TYPE_CHECKING:
    from manywheel.catalog.runtimes import Catalog
    from manywheel.config import Config
    from manywheel.matrix import Build, DeviceTest, Lane, Matrix
    from manywheel.options.check import CheckOptions
    from manywheel.options.preflight import PreflightOptions
    from manywheel.options.repair import OtherWheel, RepairOptions
    from manywheel.wheel.filename import WheelName

_PATHS_IN_THE_SOURCE = (
    "repair.include",
    "repair.ldpaths",
    "preflight.smoke",
    "preflight.device_smoke",
    "preflight.find_links",
)
_NOT_REPEATED_FROM_INDEX = {
    **dict.fromkeys(("smoke", "pass_env", "expect_fail", "test_requires", "test_extras"), ()),
    **dict.fromkeys(("test_command", "test_device_command")),
}


class OptionReader:
    """Reads the options for one call of a command. It changes neither the flags nor the environment."""

    def __init__(self, flags: Mapping[str, Any], environment: Mapping[str, str]) -> None:
        """Take the flags by option name, as argparse gives them. A None or absent flag was not given."""
        self._flags = flags
        self._environment = environment
        self._choice = merge(ConfigChoice, environment=environment, flags=flags).as_options(ConfigChoice)

    def for_build(self, name: str) -> OptionReader:
        """Return a reader for a command that is given only this config and `--build NAME`."""
        return OptionReader({"config": self.named_config, "as_build": name}, self._environment)

    def as_arguments(self, table: type[OptionTable], leaving_out: Collection[str]) -> list[str]:
        """Return the flags that were given for a table's options and for the config, to pass them on."""
        declared = {**table.declared(), **ConfigChoice.declared()}
        words = []
        for name, option in declared.items():
            given = self._flags.get(name)
            if option.flag and name not in leaving_out and given not in (None, False):
                values = given if isinstance(given, list) else [given]
                words += [option.flag if value is True else f"{option.flag}={value}" for value in values]
        return words

    @property
    def source_copy(self) -> Path | None:
        """The copy of the repository that `run` or a workflow has made for this command, if any."""
        return self._choice.source_copy

    @property
    def named_config(self) -> Path | None:
        """The config file that --config or MANYWHEEL_CONFIG names, if either does."""
        return self._choice.config

    @property
    def config_path(self) -> Path:
        """The config file to use, whether or not it exists."""
        return self.named_config or default_config()

    @cached_property
    def required_config(self) -> Config:
        """The config, for a command that cannot work without one."""
        from manywheel import config  # PyYAML is slow to import

        return config.load(self.config_path)

    @cached_property
    def config(self) -> Config | None:
        """The config, or None if none was named and the default file does not exist."""
        is_needed = self.named_config or self._choice.as_build
        return self.required_config if is_needed or self.config_path.exists() else None

    @cached_property
    def matrix(self) -> Matrix | None:
        """The config's matrix, or None if it has no targets."""
        from manywheel import matrix

        return matrix.plan(self.config) if self.config and self.config.targets else None

    @cached_property
    def catalog(self) -> Catalog:
        """The catalog of runtime libraries, with the config's additions."""
        from manywheel.catalog import runtimes

        if not self.config:
            return runtimes.load()
        return runtimes.load(self.config.runtimes)._replace(learned_torch=self.config.learned)

    def read(self, table: type[Table], lane: Lane | None = None, **fields: Any) -> Table:
        """Return the options of a command that has no --build, as an instance of the class `table`.

        If `lane` is given, the config sections under its target apply too. `fields` gives the values of the
        fields of `table` that are not options.
        """
        return self._make(table, self._settings(lane), fields)

    def repair(self) -> RepairOptions:
        """Return the options for `repair` or `show`."""
        from manywheel.options.repair import RepairOptions

        if not (build := self._build):
            return self._wheel_options(RepairOptions)
        lane = build.lane
        # Only a CUDA lane has a PTX mode, and only its wheels have code to prune.
        cuda_code = {"ptx": lane.ptx} if lane.ptx else {"prune_archs": False}
        values = {"plat": lane.plat, **cuda_code, **self._wheel_name(build)}
        return self._for_build(RepairOptions, build, values)

    def overridden_by_build(self) -> list[Finding]:
        """Warn about each key under `repair` that --build overrides, unless its flag was also given."""
        if not (build := self._build):
            return []
        settings, fix = self._settings(build.lane), "remove the key, or pass the flag of the same name"
        return [
            warning(
                "config-overridden",
                f"{name}: not used, because the build {build.name} decides this part of the file name",
                file=setting.source.place,
                fix=fix,
            )
            for name, value in self._wheel_name(build).items()
            if (setting := settings.get(f"repair.{name}"))
            and setting.value != value
            and self._flags.get(name) is None
        ]

    def check(self) -> CheckOptions:
        """Return the options for `check`."""
        from manywheel.options.check import CheckOptions

        return (
            self._for_build(CheckOptions, self._build) if self._build else self._wheel_options(CheckOptions)
        )

    def check_before_publish(self, build: Build | None) -> CheckOptions:
        """Return the options that `publish` checks a build's wheel with. They agree with `check --build`."""
        from manywheel.options.release import PublishCheckOptions

        if not build:
            return self._wheel_options(PublishCheckOptions)
        return self._wheel_options(PublishCheckOptions, build.lane, Implied(build.name, build.check_options))

    def preflight(self) -> PreflightOptions:
        """Return the options for `preflight`."""
        from manywheel.options.preflight import PreflightOptions

        if not self._group_and_python:
            return self.read(PreflightOptions, None, catalog=self.catalog, **self._project_folder(None))
        from manywheel.environments import pythons
        from manywheel.matrix.lanes import variant_with
        from manywheel.options.build import BuildSettings

        assert self._build
        (group, version), lane = self._group_and_python, self._build.lane
        flags = dict(self._flags)
        if not any(map(flags.get, ("sysroot", "installed", "image"))):
            # The Python is chosen as `manywheel build` chooses it.
            named = merge(BuildSettings, environment=self._environment, flags=flags).values.get("python")
            flags["python"] = pythons.find(version, named, with_torch=lane.torch_in_image)
        # A wheel on the index has passed its smoke checks and tests before.
        skipped = _NOT_REPEATED_FROM_INDEX if flags.get("from_index") else {}
        implied = Implied(self._choice.as_build or "", skipped)
        # From PyPI, the users of a wheel for the stable ABI get the newest torch.
        usual_torches = () if flags.get("pypi") and lane.stable_torches else group.torches_for(version)
        torch = flags.get("torch") or next(iter(usual_torches), "")
        fields = {
            "catalog": self.catalog,
            "variant": variant_with(self.required_config, lane.parts, torch),
            "device": group.accelerator.name if group.accelerator.tests else "",
            "inherit_packages": lane.torch_in_image and not flags.get("pypi"),
            "keep_variant_indexes": True,
            "cache_variables": self.required_config.cache_variables("test"),
            **self._project_folder(group),
        }
        settings = _in_copy(self._settings(group), self.source_copy)
        return self._make(PreflightOptions, settings, fields, implied, flags)

    def preflight_after(self, repair: RepairOptions) -> PreflightOptions | None:
        """Return the preflight options for `repair --preflight`, or None if that flag was not given."""
        if not repair.preflight:
            return None
        from manywheel.options.preflight import PreflightOptions

        group = self._group_and_python[0] if self._group_and_python else None
        implied = Implied(additions={"allow": repair.exclude})
        flags = {"python": repair.python, "sysroot": repair.sysroot or None}
        fields = {"catalog": self.catalog, "variant": repair.variant, **self._project_folder(group)}
        return self._make(PreflightOptions, self._settings(group), fields, implied, flags)

    def _project_folder(self, group: Lane | DeviceTest | None) -> dict[str, Path]:
        """Return the field that says what {project} stands for, if there is a config and a test to use it."""
        has_tests = self._flags.get("test_command") or any(
            k.startswith("test.") for k in self._settings(group)
        )
        if not (self.config and has_tests):
            return {}
        from manywheel.source import project_folder

        return {"project_folder": project_folder(self.config, self.source_copy)}

    @cached_property
    def _group_and_python(self) -> tuple[Lane | DeviceTest, str] | None:
        """The lane or device test that --build names, and its Python version."""
        if not self._choice.as_build:
            return None
        from manywheel import matrix

        return matrix.plan(self.required_config).group_named(self._choice.as_build)

    @cached_property
    def _build(self) -> Build | None:
        """The build that --build names. For a device test, that is the build whose wheel it tests."""
        if not self._group_and_python:
            return None
        from manywheel.matrix import Lane

        group, python = self._group_and_python
        return (group if isinstance(group, Lane) else group.wheels).build_for(python)

    def _wheel_name(self, build: Build) -> dict[str, Any]:
        """Return the parts of the wheel's file name that the build decides.

        `manywheel build` has already set the build tag. The local version label is the lane's, unless the
        config sets `repair.local_version`. A workflow run always uses the lane's, because its later jobs
        find each wheel by that label.
        """
        from manywheel.matrix.stamp import VERSION_VARIABLE

        is_configured = "repair.local_version" in self._settings(build.lane)
        if not is_configured or self._environment.get(VERSION_VARIABLE):
            return {"build_tag": None, "local_version": build.lane.label}
        if self._flags.get("local_version") is None:
            self._require_own_label(build.lane)
        return {"build_tag": None}

    def _require_own_label(self, lane: Lane) -> None:
        """Refuse a `repair.local_version` that another lane shares, since one wheel would replace another."""
        setting = self._settings(lane)["repair.local_version"]
        for other in self.matrix.lanes if self.matrix else ():
            label = other.options(self.required_config, "repair").get("local_version", other.label)
            if other.name != lane.name and (other.arch, label) == (lane.arch, setting.value):
                cause = f"the wheels of {lane.name} and {other.name} would get the same file name"
                raise InputError(
                    setting.source.error(cause, "set it under each target's own `repair`, or remove it")
                )

    def _for_build(
        self,
        table: type[Table],
        build: Build,
        values: Mapping[str, Any] | None = None,
    ) -> Table:
        """Return the options for `repair` or `check`, with the Python and toolkit of `manywheel build`."""
        from manywheel.builder.workspace import handed_over

        used = handed_over(build.name)
        values = {**({"python": used.python} if used.python else {}), **build.check_options, **(values or {})}
        implied = Implied(build.name, values)
        return self._wheel_options(table, build.lane, implied, used.variables, used.source_copy)

    def _wheel_options(
        self,
        table: type[Table],
        lane: Lane | None = None,
        implied: Implied | None = None,
        toolkit: Mapping[str, str] | None = None,
        source_copy: str | None = None,
    ) -> Table:
        environment = {**self._environment, **(toolkit or {})}
        fields: dict[str, Any] = {
            "catalog": self.catalog,
            "variables": environment,
            "variant": lane and lane.parts,
        }
        if hasattr(table, "other_wheels"):
            fields["other_wheels"] = self._other_wheels
        settings = _in_copy(self._settings(lane), source_copy)
        return self._make(table, settings, fields, implied, environment=environment)

    def _other_wheels(self, wheel: WheelName, arch: str) -> list[OtherWheel]:
        """List what the config builds beside a wheel. Only a wheel that links torch asks, so this is lazy."""
        from manywheel.versions import is_same_project

        if not (self.config and is_same_project(self.config.project, wheel.distribution) and self.matrix):
            return []
        from manywheel.pipeline.wheel_advice import other_wheels

        return other_wheels(self.config, self.matrix, wheel, arch)

    def _settings(self, group: Lane | DeviceTest | None) -> Mapping[str, Setting]:
        if not self.config:
            return {}
        if group is None:
            return self.config.settings()
        from manywheel.matrix import Lane

        if isinstance(group, Lane):
            return self.config.settings(group.sections)
        # A device test has its own `preflight` and `test`, and shares the rest with the lane that it tests.
        of_wheels = {k: v for k, v in group.wheels.sections.items() if k not in ("preflight", "test")}
        return self.config.settings({**of_wheels, **group.sections})

    def _make(
        self,
        table: type[Table],
        settings: Mapping[str, Setting],
        fields: Mapping[str, Any],
        implied: Implied | None = None,
        flags: Mapping[str, Any] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> Table:
        merged = merge(
            table,
            config=settings,
            environment=environment or self._environment,
            implied=implied,
            flags=flags or self._flags,
        )
        return merged.as_options(table, **fields)


def _in_copy(settings: Mapping[str, Setting], copy: str | Path | None) -> Mapping[str, Setting]:
    """Point the config's relative paths into the source's copy, where a build or a hook may have written."""
    changed = dict(settings)
    for key in _PATHS_IN_THE_SOURCE if copy else ():
        if (setting := settings.get(key)) and copy:
            paths = ((item, Path(copy, item.partition("=")[0])) for item in setting.value)
            moved = (
                f"{copy}/{item}" if path.exists() and _is_relative(item) else item for item, path in paths
            )
            changed[key] = setting._replace(value=tuple(moved))
    return changed


def _is_relative(item: str) -> bool:
    return not item.startswith("/") and item != "torch"  # that smoke script is built in
