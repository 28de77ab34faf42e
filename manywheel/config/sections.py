"""The sections that hold a command's default options. A new option is one line in the table."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType

from manywheel.config import spelling
from manywheel.config.yaml_fields import Field, boolean, integer, number

Kind = Callable[[Field], object]
TEXT: Kind = partial(Field.value, convert=str)
LIST: Kind = Field.texts
BOOL: Kind = partial(Field.value, convert=boolean)
INT: Kind = partial(Field.value, convert=integer)
NUMBER: Kind = partial(Field.value, convert=number)
COUNT: Kind = partial(Field.value, convert=spelling.positive)
SIZE: Kind = partial(Field.value, convert=spelling.size)
PTX: Kind = partial(Field.value, convert=spelling.ptx)
CUDA_GPUS: Kind = partial(Field.words, convert=spelling.cuda_arch)
ROCM_GPUS: Kind = partial(Field.words, convert=spelling.rocm_arch)
NAMES: Kind = Field.labels  # no such name holds a comma, so `a, b` is two of them


def _requirements(field: Field) -> tuple[str, ...]:
    return tuple(filter(None, (item.value(spelling.requirement) for item in field.items())))


def _settings(field: Field) -> Mapping[str, str | list[str]]:
    return {
        key: value.verbatim() if value.is_scalar else [item.verbatim() for item in value.items()]
        for key, value in field.named().items()
    }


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


IGNORES: Kind = _ignores
SETTINGS: Kind = _settings
SECTIONS: Mapping[str, Mapping[str, Kind]] = {
    "build": {"requires": _requirements, "config_settings": SETTINGS, "sccache": BOOL},
    "repair": {
        "plat": TEXT,
        "lib_dir": TEXT,
        "lib_sdir": TEXT,
        "local_version": TEXT,
        "build_tag": TEXT,
        "runtime": TEXT,
        "ptx": PTX,
        "max_size": SIZE,
        "provider": NAMES,
        "cuda_arch": CUDA_GPUS,
        "rocm_arch": ROCM_GPUS,
        "exclude": NAMES,
        "include": LIST,
        "keep_name": NAMES,
        "rename": NAMES,
        "require": _requirements,
        "drop_require": NAMES,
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
    "check": {
        "ignore": IGNORES,
        "max_size": SIZE,
        "cuda_arch": CUDA_GPUS,
        "rocm_arch": ROCM_GPUS,
        "exclude": NAMES,
    },
    "preflight": {
        "import": NAMES,
        "skip_import": NAMES,
        "allow": NAMES,
        "extra_index_url": LIST,
        "find_links": LIST,
        "index_url": TEXT,
        "installer": TEXT,
        "timeout": NUMBER,
        "split_sites": BOOL,
        "smoke": LIST,
        "device_smoke": LIST,
        "smoke_timeout": NUMBER,
        "pass_env": NAMES,
        "expect_fail": LIST,
        "require_device": BOOL,
    },
    "publish": {
        "to": TEXT,
        "url": TEXT,
        "pages": TEXT,
        "max_size": SIZE,
        "keep_days": COUNT,
        "keep_count": COUNT,
        "pypi": TEXT,
        "aws_role": TEXT,
        "aws_region": TEXT,
    },
}


def read(section: Field) -> Mapping[str, object]:
    """Only the keys that the file gives, so that the command's own defaults apply to the rest."""
    kinds = SECTIONS[section.name]
    return MappingProxyType({key: kinds[key](field) for key, field in section.mapping(kinds).items()})
