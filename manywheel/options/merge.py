"""Merge an option's value from its sources. This is the only place that decides which source wins.

From weakest to strongest: the default, an inherited config key, the option's own config key, an environment
variable, what `--build NAME` implies, and a flag or an API keyword.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from manywheel.errors import InputError
from manywheel.findings import Finding
from manywheel.options.kinds import BadValue
from manywheel.options.table import Option, OptionTable, Source

Table = TypeVar("Table", bound=OptionTable)
_EMPTY: Mapping[str, Any] = MappingProxyType({})


class Setting(NamedTuple):
    """A value, and where it came from."""

    value: Any
    source: Source


class Implied(NamedTuple):
    """The option values that `--build NAME` implies, by option name."""

    build_name: str = ""
    values: Mapping[str, Any] = _EMPTY  # these replace the config's values and the variables
    additions: Mapping[str, tuple[str, ...]] = _EMPTY  # appended to a list, even if a flag set it


class Merged(NamedTuple):
    """The result of a merge: the options that were set anywhere, by name. The others keep their defaults."""

    values: dict[str, Any]
    sources: dict[str, Source]
    mistakes: list[Finding]  # one for each bad flag or variable

    def as_options(self, table: type[Table], **fields: Any) -> Table:
        """Create an instance of `table`, or raise one InputError with all parsing and validation mistakes."""
        try:
            options = table(**self.values, **fields, sources=self.sources)
        except InputError as problem:
            raise InputError(*self.mistakes, *problem.findings) from None
        if self.mistakes:
            raise InputError(*self.mistakes)
        return options


def merge(
    table: type[OptionTable],
    *,
    config: Mapping[str, Setting] = _EMPTY,
    environment: Mapping[str, str] = _EMPTY,
    implied: Implied | None = None,
    flags: Mapping[str, Any] = _EMPTY,
) -> Merged:
    """Work out the value of each of a table's options, and where it came from.

    `config` is keyed by "section.key", as `Config.settings` returns it. `flags` is keyed by option name, as
    argparse collects it, and None there means "not given". This function has no side effects.
    """
    implied = implied or Implied()
    options = table.declared()
    configured = {
        name: setting for name, option in options.items() if (setting := _configured(option, config))
    }
    superseded = table.superseded(flags, {name: setting.value for name, setting in configured.items()})
    merged = Merged({}, {}, [])
    for name, option in options.items():
        try:
            setting = next(_overrides(option, flags, implied, environment), None)
        except InputError as problem:
            merged.mistakes.extend(problem.findings)
            continue
        if setting is None and name not in superseded:
            setting = configured.get(name)
        if setting := _extended(option, setting, config, implied):
            merged.values[name], merged.sources[name] = setting
    return merged


def _configured(option: Option, config: Mapping[str, Setting]) -> Setting | None:
    for key in (option.key, *reversed(option.inherits)):
        if key and key in config:
            return Setting(option.kind.from_config(config[key].value), config[key].source)
    return None


def _overrides(
    option: Option, flags: Mapping[str, Any], implied: Implied, environment: Mapping[str, str]
) -> Iterator[Setting]:
    """Yield the values that override the config, strongest first. Each is parsed only when it is needed."""
    if option.flag and flags.get(option.name) is not None:
        yield from _parsed(option, flags[option.name], Source(option.flag))
    if option.name in implied.values:
        yield Setting(implied.values[option.name], _build_source(option, implied))
    if option.variable and environment.get(option.variable, "").strip():
        yield from _parsed(option, environment[option.variable], Source(option.variable))


def _parsed(option: Option, given: Any, source: Source) -> Collection[Setting]:
    try:
        value = option.kind.from_flag(given)
    except BadValue as problem:
        raise InputError(source.error(str(problem), problem.fix)) from None
    return [] if value is None else [Setting(value, source)]


def _extended(
    option: Option, setting: Setting | None, config: Mapping[str, Setting], implied: Implied
) -> Setting | None:
    """Join an option's list with the config lists in its `extends`, and with the items from `--build`."""
    kept = [config[key] for key in option.extends if key in config]
    additions = implied.additions.get(option.name)
    added = [Setting(additions, _build_source(option, implied))] if additions else []
    if not (kept or added):
        return setting
    parts = [*kept, *([setting] if setting else []), *added]
    items = dict.fromkeys(item for part in parts for item in part.value)
    return Setting(tuple(items), (setting or parts[0]).source)


def _build_source(option: Option, implied: Implied) -> Source:
    return Source(f"{option.flag or option.name}, as set by --build {implied.build_name}")
