"""A job's options from its three sources: flags beat variables, and variables beat the config file."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manywheel.errors import InputError

if TYPE_CHECKING:
    from manywheel.catalog.runtimes import Catalog
    from manywheel.config import Config
    from manywheel.options.check import CheckOptions
    from manywheel.options.preflight import PreflightOptions
    from manywheel.options.repair import RepairOptions

DEFAULT_CONFIG = Path("ci/manywheel.yml")
CONFIG_VARIABLE = "MANYWHEEL_CONFIG"
Flags = Mapping[str, Any]  # None means that one was not given


def config_path(named: str | os.PathLike[str] | None) -> Path:
    return Path(named or os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG)


def required_config(named: str | os.PathLike[str] | None) -> Config:
    from manywheel import config  # YAML is slow to import

    return config.load(config_path(named))


def optional_config(named: str | os.PathLike[str] | None) -> Config | None:
    is_named = named or os.environ.get(CONFIG_VARIABLE)
    return required_config(named) if is_named or DEFAULT_CONFIG.exists() else None


def catalog_of(config: Config | None) -> Catalog:
    from manywheel.catalog import runtimes

    return runtimes.load(config.runtimes if config else None)


def merged(options_class: Any, *sources: Flags) -> dict[str, Any]:
    """The values for a dataclass's fields; a later source beats an earlier one."""
    names = {field.name for field in dataclasses.fields(options_class)}
    given = {key: value for source in sources for key, value in source.items() if value is not None}
    return {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in given.items()
        if key in names
    }


def for_repair(config: Config | None, flags: Flags) -> RepairOptions:
    from manywheel.options.repair import RepairOptions

    sources = (config.repair if config else {}, _auditwheels_variables(), flags)
    return RepairOptions(catalog=catalog_of(config), variables=os.environ, **merged(RepairOptions, *sources))


def for_check(config: Config | None, flags: Flags) -> CheckOptions:
    from manywheel.options.check import CheckOptions

    # What a project promises when it repairs, it promises when it checks.
    configured = merged(CheckOptions, config.repair, config.check) if config else {}
    values = merged(CheckOptions, configured, flags)
    # One more finding to ignore does not bring back those that the project has settled.
    values["ignore"] = tuple(dict.fromkeys([*configured.get("ignore", ()), *(flags.get("ignore") or ())]))
    return CheckOptions(catalog=catalog_of(config), variables=os.environ, **values)


def for_preflight(config: Config | None, flags: Flags) -> PreflightOptions:
    from manywheel.options.preflight import PreflightOptions

    section: dict[str, Any] = dict(config.preflight) if config else {}
    repair: Flags = config.repair if config else {}
    section["imports"] = section.pop("import", None)
    # What repair leaves to the user's machine is not borrowed.
    section["allow"] = (*section.get("allow", ()), *repair.get("exclude", ()))
    if flags.get("require_device"):
        section["smoke"] = (*section.get("smoke", ()), *section.get("device_smoke", ()))
    return PreflightOptions(catalog=catalog_of(config), **merged(PreflightOptions, section, flags))


def for_preflight_after_repair(config: Config | None, flags: Flags) -> PreflightOptions | None:
    shared = {name: flags.get(name) for name in ("python", "sysroot")}
    return for_preflight(config, shared) if flags.get("preflight") else None


def folders(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split(":")))


def _auditwheels_variables() -> Flags:
    return {
        "plat": os.environ.get("AUDITWHEEL_PLAT") or None,
        "patcher": os.environ.get("AUDITWHEEL_PATCHER") or None,
        "zip_compression_level": _integer("AUDITWHEEL_ZIP_COMPRESSION_LEVEL"),
        "source_date_epoch": _integer("SOURCE_DATE_EPOCH"),
        "library_path": folders(os.environ.get("AUDITWHEEL_LD_LIBRARY_PATH", "")),
        "ld_library_path": folders(os.environ.get("LD_LIBRARY_PATH", "")),
    }


def _integer(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    try:
        return int(text) if text else None
    except ValueError:
        raise InputError.of("usage", f"{variable} must be a whole number, not {text}") from None
