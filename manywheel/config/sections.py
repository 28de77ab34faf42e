"""Parse a command's section of the config, whose keys come from the tables in manywheel.options."""

from __future__ import annotations

from collections.abc import Mapping

from manywheel.config.model import OptionSection
from manywheel.options import release
from manywheel.options.build import BuildSettings
from manywheel.options.check import CheckOptions
from manywheel.options.preflight import PreflightOptions
from manywheel.options.repair import RepairOptions
from manywheel.options.table import Option, OptionTable
from manywheel.options.workflows import WorkflowBuildOptions, WorkflowOptions, WorkflowPreflightOptions
from manywheel.options.yaml_fields import Field

_TABLES: tuple[type[OptionTable], ...] = (
    BuildSettings,
    RepairOptions,
    CheckOptions,
    PreflightOptions,
    WorkflowBuildOptions,
    WorkflowPreflightOptions,
    release.IndexOptions,
    release.PublishCheckOptions,
    release.PruneOptions,
    release.WorkflowPublishOptions,
    WorkflowOptions,
)


def _options_by_key() -> dict[str, dict[str, Option]]:
    sections: dict[str, dict[str, Option]] = {}
    for table in _TABLES:
        for option in table.declared().values():
            if option.key:
                section, key = option.key.split(".")
                sections.setdefault(section, {})[key] = option
    return sections


SECTIONS: Mapping[str, Mapping[str, Option]] = _options_by_key()


def read_section(section: Field) -> OptionSection:
    """Parse the keys that a section gives. The command's defaults apply to the others."""
    options = SECTIONS[section.name]
    fields = section.mapping(options, _set_elsewhere(section.name))
    parsed = {key: options[key].kind.from_yaml(field) for key, field in fields.items()}
    return OptionSection(parsed, {key: field.place for key, field in fields.items()})


def _set_elsewhere(section: str) -> dict[str, str]:
    """Return the advice for each option that a user may try in this section, but that is set elsewhere."""
    fixes = {}
    for table in (table for table in _TABLES if section == table.SECTION):
        for name, option in table.declared().items():
            if option.key:
                fixes[name] = "write it as `{}: {{{}: ...}}`".format(*option.key.split("."))
            elif option.flag:
                fixes[name] = f"the config cannot set this; pass {option.flag} to the command"
    return fixes
