"""Generate the config's JSON Schema for editors, from the same tables of keys that the parser uses.

The schema checks keys and the shapes of values. It cannot check versions: an editor reads 3.10 as 3.1.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from manywheel.catalog import lanes
from manywheel.config import jobs, parser
from manywheel.config.model import Key
from manywheel.config.parser import EDIT_KEYS, RELEASE_KEYS
from manywheel.config.sections import SECTIONS
from manywheel.config.source import SOURCE_KEYS
from manywheel.config.targets import RULE_KEYS, TARGET_KEYS, TARGET_SECTIONS
from manywheel.options.kinds import NUMBER_SCHEMA, SWITCH_SCHEMA, TEXT_SCHEMA, Schema, mapping_of, one_or_more
from manywheel.options.table import Option

_TEXT_OR_NOTHING: Schema = {"type": [*TEXT_SCHEMA["type"], "null"]}


def dumps() -> str:
    """Return the schema as JSON text."""
    document = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "ci/manywheel.yml"}
    definitions = {name: _section(options) for name, options in SECTIONS.items()}
    definitions |= {"list": one_or_more(TEXT_SCHEMA), "rules": one_or_more(_rule()), "target": _target()}
    return json.dumps({**document, **_top_level(), "definitions": definitions}, indent=1) + "\n"


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _suggesting(values: Iterable[str]) -> Schema:
    return one_or_more({**TEXT_SCHEMA, "examples": list(values)})


def _object(
    keys: Iterable[str] | Mapping[str, Key | Option],
    shapes: Mapping[str, Schema],
    required: Iterable[str] = (),
) -> Schema:
    """Describe a mapping with fixed keys. A key with no entry in `shapes` holds one value."""
    properties = {key: shapes.get(key, TEXT_SCHEMA) for key in keys}
    # The parser also accepts keep-name for keep_name. Editors accept a pattern, but do not suggest it.
    dashed = {f"^{key.replace('_', '-')}$": shape for key, shape in properties.items() if "_" in key}
    if isinstance(keys, Mapping):
        properties = {key: {"description": keys[key].help, **shape} for key, shape in properties.items()}
    schema = {"type": ["object", "null"], "properties": properties, "patternProperties": dashed}
    return {**schema, "required": list(required), "additionalProperties": False}


def _section(options: Mapping[str, Option]) -> Schema:
    return _object(options, {key: option.kind.schema for key, option in options.items()})


def _axes() -> dict[str, Schema]:
    catalog = lanes.load()
    return {
        "python": _suggesting(catalog.pythons),
        "torch": _suggesting(catalog.torch),
        "accelerator": _suggesting(catalog.accelerators),
        "version": _ref("list"),
        "arch": _suggesting(catalog.architectures),
    }


def _rule() -> Schema:
    return _object(RULE_KEYS, _axes())


def _target() -> Schema:
    shapes = {
        **_axes(),
        "accelerator": {"type": "string", "examples": list(lanes.load().accelerators)},
        **dict.fromkeys(("toolkit", "cuda_arch", "rocm_arch", "runner", "test_runner"), _ref("list")),
        **{name: _ref(name) for name in TARGET_SECTIONS},
        "timeout": NUMBER_SCHEMA,
        "env": mapping_of(_TEXT_OR_NOTHING),
        "gpu_env": mapping_of(TEXT_SCHEMA),
    }
    return {"anyOf": [{"type": "string"}, _object(TARGET_KEYS, shapes, ["accelerator"])]}


def _top_level() -> Schema:
    def lists(keys: Iterable[str]) -> Schema:
        return _object(list(keys), dict.fromkeys(keys, _ref("list")))

    edit = _object(EDIT_KEYS, {"files": _ref("list"), "expect": NUMBER_SCHEMA}, EDIT_KEYS)
    cache = one_or_more({"anyOf": [TEXT_SCHEMA, mapping_of(TEXT_SCHEMA)]})
    shapes = {
        **_axes(),
        **{name: _ref(name) for name in SECTIONS},
        "format": {"enum": list(range(1, parser.FORMAT + 1))},
        "source": {"anyOf": [TEXT_SCHEMA, _object(SOURCE_KEYS, {"patches": _ref("list")}, ["git"])]},
        **dict.fromkeys(("py3_none", "sdist", "torch_stable_abi"), SWITCH_SCHEMA),
        "targets": one_or_more(_ref("target")),
        "exclude": _ref("rules"),
        "pull_request": {"anyOf": [{"enum": ["all", "none", True, False]}, _ref("rules")]},
        "runners": lists(jobs.runner_names()),
        "env": mapping_of(_TEXT_OR_NOTHING),
        "secrets": _ref("list"),
        "hooks": lists(jobs.HOOKS),
        "caches": _object(jobs.CACHES, dict.fromkeys(jobs.CACHES, cache)),
        "actions": mapping_of(TEXT_SCHEMA),
        "runtimes": mapping_of({}),
        "release": _object(RELEASE_KEYS, {"edits": one_or_more(edit), "version_file": _ref("list")}),
    }
    return _object(parser.KEYS, shapes)
