"""The config's JSON Schema, for editors. Its keys come from the parser's own tables.

It checks keys and shapes. Spellings are left to the parser, since an editor has read 3.10 as 3.1 already.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from manywheel.catalog import lanes
from manywheel.config import jobs, parser, sections, targets
from manywheel.config.parser import EDIT_KEYS, RELEASE_KEYS

Schema = dict[str, Any]
_TEXT: Schema = {"type": ["string", "number", "boolean"]}
_TEXT_OR_NOTHING: Schema = {"type": [*_TEXT["type"], "null"]}
_FLAG: Schema = {"type": ["boolean", "string"]}
_NUMBER: Schema = {"type": ["number", "string"]}


def dumps() -> str:
    document = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "ci/manywheel.yml"}
    definitions = {name: _section(kinds) for name, kinds in sections.SECTIONS.items()}
    definitions |= {"list": _one_or_more(_TEXT), "rules": _one_or_more(_rule()), "target": _target()}
    return json.dumps({**document, **_top_level(), "definitions": definitions}, indent=1) + "\n"


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": ["array", "null"], "items": item}]}


def _suggesting(values: Iterable[str]) -> Schema:
    return _one_or_more({**_TEXT, "examples": list(values)})


def _free(values: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": values}


def _object(keys: Iterable[str], shapes: Mapping[str, Schema], required: Iterable[str] = ()) -> Schema:
    """A key with no shape of its own holds one value. Like the parser, it takes - for _."""
    properties = {key: shapes.get(key, _TEXT) for key in keys}
    dashed = {f"^{key.replace('_', '-')}$": shape for key, shape in properties.items() if "_" in key}
    schema = {"type": ["object", "null"], "properties": properties, "patternProperties": dashed}
    return {**schema, "required": list(required), "additionalProperties": False}


def _section(kinds: Mapping[str, sections.Kind]) -> Schema:
    shapes = {
        **dict.fromkeys((sections.TEXT, sections.SIZE, sections.PTX), _TEXT),
        **dict.fromkeys((sections.INT, sections.NUMBER, sections.COUNT), _NUMBER),
        sections.BOOL: _FLAG,
        sections.SETTINGS: _free(_ref("list")),
        sections.IGNORES: _one_or_more({"anyOf": [_TEXT, _free(_ref("list"))]}),
    }
    return _object(kinds, {key: shapes.get(kind, _ref("list")) for key, kind in kinds.items()})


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
    return _object(targets.RULE_KEYS, _axes())


def _target() -> Schema:
    shapes = {
        **_axes(),
        "accelerator": {"type": "string", "examples": list(lanes.load().accelerators)},
        **dict.fromkeys(("cuda_arch", "rocm_arch", "runner", "test_runner"), _ref("list")),
        **{name: _ref(name) for name in targets.TARGET_SECTIONS},
        "timeout": _NUMBER,
        "env": _free(_TEXT_OR_NOTHING),
    }
    return {"anyOf": [{"type": "string"}, _object(targets.TARGET_KEYS, shapes, ["accelerator"])]}


def _top_level() -> Schema:
    def lists(keys: Iterable[str]) -> Schema:
        return _object(keys, dict.fromkeys(keys, _ref("list")))

    edit = _object(EDIT_KEYS, {"files": _ref("list"), "expect": _NUMBER}, EDIT_KEYS)
    cache = _one_or_more({"anyOf": [_TEXT, _free(_TEXT)]})
    shapes = {
        **_axes(),
        **{name: _ref(name) for name in sections.SECTIONS},
        "format": {"enum": list(range(1, parser.FORMAT + 1))},
        "abi3": _FLAG,
        "targets": _one_or_more(_ref("target")),
        "exclude": _ref("rules"),
        "pull_request": {"anyOf": [{"enum": ["all", "none", True, False]}, _ref("rules")]},
        "runners": lists(jobs.runner_names()),
        "env": _free(_TEXT_OR_NOTHING),
        "secrets": _ref("list"),
        "hooks": lists(jobs.HOOKS),
        "caches": _object(jobs.CACHES, dict.fromkeys(jobs.CACHES, cache)),
        "actions": _free(_TEXT),
        "runtimes": _free({}),
        "release": _object(RELEASE_KEYS, {"edits": _one_or_more(edit)}),
    }
    return _object(parser.KEYS, shapes)
