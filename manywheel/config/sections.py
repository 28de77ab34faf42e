"""The sections that hold a command's default options. A new option is one line in the table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType

from manywheel.config import fields
from manywheel.config.fields import Field

Kind = Callable[[Field], object]
TEXT: Kind = partial(Field.value, convert=str)
LIST: Kind = Field.texts
BOOL: Kind = partial(Field.value, convert=fields.boolean)
INT: Kind = partial(Field.value, convert=fields.integer)
NUMBER: Kind = partial(Field.value, convert=fields.number)


def _ignores(field: Field) -> tuple[str, ...]:
    """CODE and CODE:GLOB as on the command line, or `CODE: GLOBS`, which YAML reads as a mapping."""
    entries: list[str] = []
    for item in field.items():
        plain = item.plain()
        if not isinstance(plain, dict):
            entries += item.texts()
            continue
        for code, globs in item.mapping([key.lower().replace("-", "_") for key in plain]).items():
            entries += [f"{code.replace('_', '-')}:{glob}" for glob in globs.texts() or [""]]
    return tuple(entries)


SECTIONS: Mapping[str, Mapping[str, Kind]] = {
    "repair": {
        "plat": TEXT,
        "lib_dir": TEXT,
        "lib_sdir": TEXT,
        "local_version": TEXT,
        "build_tag": TEXT,
        "runtime": TEXT,
        "ptx": TEXT,
        "max_size": TEXT,
        "provider": LIST,
        "cuda_arch": LIST,
        "rocm_arch": LIST,
        "exclude": LIST,
        "include": LIST,
        "keep_name": LIST,
        "rename": LIST,
        "require": LIST,
        "drop_require": LIST,
        "ldpaths": LIST,
        "only_plat": BOOL,
        "no_update_tags": BOOL,
        "strip": BOOL,
        "keep_copies": BOOL,
        "prune_archs": BOOL,
        "clear_execstack": BOOL,
        "disable_isa_ext_check": BOOL,
        "allow_pure_python_wheel": BOOL,
        "zip_compression_level": INT,
    },
    "check": {"ignore": _ignores, "max_size": TEXT, "cuda_arch": LIST, "rocm_arch": LIST, "exclude": LIST},
    "preflight": {
        "import": LIST,
        "allow": LIST,
        "extra_index_url": LIST,
        "find_links": LIST,
        "index_url": TEXT,
        "installer": TEXT,
        "timeout": NUMBER,
        "split_sites": BOOL,
        "smoke": LIST,
        "smoke_timeout": NUMBER,
        "pass_env": LIST,
        "expect_fail": LIST,
        "require_device": BOOL,
    },
}


def read(section: Field | None) -> Mapping[str, object]:
    """Only the keys that the file gives, so that the command's own defaults apply to the rest."""
    if section is None:
        return MappingProxyType({})
    kinds = SECTIONS[section.name]
    return MappingProxyType({key: kinds[key](field) for key, field in section.mapping(kinds).items()})
