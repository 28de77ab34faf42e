"""Declare options: `option()` makes one dataclass field, and `OptionTable` is the base of each dataclass."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from manywheel.errors import InputError
from manywheel.findings import Finding, error
from manywheel.options.kinds import Kind
from manywheel.text import masked

if TYPE_CHECKING:
    from manywheel.catalog.runtimes import Catalog

_FROM_NAME = "*"  # means: derive the flag or key from the field's name


class Option(NamedTuple):
    """Everything that is declared about one option. See `option()` for the fields."""

    name: str
    kind: Kind
    default: Any
    help: str
    default_help: str
    flag: str | None
    short: str | None
    group: str | None
    variable: str | None
    key: str | None
    inherits: tuple[str, ...]
    extends: tuple[str, ...]

    @property
    def shown_default(self) -> str:
        """The default as the documentation states it, or "" if the option is simply off or empty."""
        if self.default_help or not self.default:
            return self.default_help
        return str(self.default).lower() if self.default is True else str(self.default)


def option(
    kind: Kind,
    default: Any = None,
    *,
    help: str,
    default_help: str = "",
    flag: str | None = _FROM_NAME,
    short: str | None = None,
    group: str | None = None,
    variable: str | None = None,
    key: str | None = _FROM_NAME,
    inherits: str | tuple[str, ...] = (),
    extends: str | tuple[str, ...] = (),
) -> Any:
    """Declare an option as a field of an OptionTable.

    The field `keep_name` in a table whose SECTION is "repair" gets the flag --keep-name, the config key
    `repair.keep_name` and the API keyword `keep_name`. Pass another `flag` or `key` to change the spelling,
    or None to have none. A config key is written as "section.key".

    default_help: a description of the default, for an option whose default is computed at run time.
    short: a one-letter flag, such as "-w".
    group: the heading that the flag is listed under in --help.
    variable: an environment variable that sets the option.
    inherits: config keys that give the value if the option's own key does not. A later one wins.
    extends: config keys whose lists are always kept. The option's value is added to them.
    """
    inherited, extended = ((keys,) if isinstance(keys, str) else keys for keys in (inherits, extends))
    declared = Option(
        "", kind, default, help, default_help, flag, short, group, variable, key, inherited, extended
    )
    if isinstance(default, dict):  # dataclasses refuse a mutable default
        return field(default_factory=default.copy, metadata={"option": declared})
    return field(default=default, metadata={"option": declared})


class Source(NamedTuple):
    """Where an option's value came from."""

    name: str  # the flag, variable or config key: --plat, AUDITWHEEL_PLAT or plat
    place: str = ""  # the file and line, for a value from the config

    def error(self, cause: str, fix: str = "") -> Finding:
        """Return an error finding about the value, which names the flag, variable or config line."""
        cause = masked(f"{self.name}: {cause}")
        if self.place:
            return error("config-value", cause, file=self.place, fix=fix)
        return error("usage", cause, fix=fix)


@dataclass(frozen=True)
class OptionTable:
    """The base of each command's options. A subclass declares them as fields, with `option()`."""

    SECTION: ClassVar[str | None] = None  # the config section that holds the options' keys

    sources: Mapping[str, Source] = field(default_factory=dict, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        if mistakes := list(self._mistakes()):
            raise InputError(*mistakes)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """Return the options by field name: the table's own first, and then those of its bases."""
        fields = {each.name: each for each in dataclasses.fields(cls) if "option" in each.metadata}
        names = (name for base in cls.__mro__ for name in getattr(base, "__annotations__", ()))
        return {
            name: cls._completed(name, fields[name].metadata["option"]) for name in names if name in fields
        }

    @classmethod
    def superseded(cls, flags: Mapping[str, Any], configured: Mapping[str, Any]) -> Collection[str]:
        """Return the options whose config values are ignored because another option's flag was given."""
        return ()

    def source(self, name: str) -> Source:
        """Return where an option's value came from, or its flag if it has its default value."""
        return self.sources.get(name) or Source(self.declared()[name].flag or name)

    def _mistakes(self) -> Iterable[Finding]:
        """Return the mistakes that parsing one value cannot find: conflicting options, or missing files."""
        return ()

    def _missing_folder(self, name: str) -> Iterator[Finding]:
        if (folder := getattr(self, name)) and not os.path.isdir(folder):
            yield self.source(name).error(f"{folder} is not a folder")

    @classmethod
    def _completed(cls, name: str, declared: Option) -> Option:
        flag = f"--{name.replace('_', '-')}" if declared.flag == _FROM_NAME else declared.flag
        key = (cls.SECTION and f"{cls.SECTION}.{name}") if declared.key == _FROM_NAME else declared.key
        return declared._replace(name=name, flag=flag, key=key)


def default_catalog() -> Catalog:
    """Load the catalog of runtime libraries as shipped, with no additions from a config."""
    from manywheel.catalog import runtimes

    return runtimes.load()
