"""Read the sections that hold a command's options. Their keys come from the tables in manywheel.options."""

from __future__ import annotations

from collections.abc import Mapping

from manywheel.config.model import OptionSection
from manywheel.options import release
from manywheel.options.build import BuildSettings
from manywheel.options.check import CheckOptions
from manywheel.options.preflight import PreflightOptions
from manywheel.options.repair import RepairOptions
from manywheel.options.table import Option, OptionTable
from manywheel.options.yaml_fields import Field

_TABLES: tuple[type[OptionTable], ...] = (
    BuildSettings,
    RepairOptions,
    CheckOptions,
    PreflightOptions,
    release.IndexOptions,
    release.PublishCheckOptions,
    release.PruneOptions,
    release.WorkflowPublishOptions,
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


def read(section: Field) -> OptionSection:
    """Parse the keys that a section gives. The command's defaults apply to the others."""
    options = SECTIONS[section.name]
    fields = section.mapping(options)
    values = {key: options[key].kind.from_yaml(field) for key, field in fields.items()}
    return OptionSection(values, {key: field.place for key, field in fields.items()})
