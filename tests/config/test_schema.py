"""The schema that editors use, checked against the parser."""

import copy
import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from manywheel import config
from manywheel.config import parser, schema
from manywheel.errors import InputError
from tests.support.tools import REPOSITORY

VALIDATOR = jsonschema.Draft7Validator(json.loads(schema.dumps()))
EVERY_SHAPE = f"""
format: 1
project: p
python: [3.12]
torch: 2.14
abi3: true
nightly: "07:30"
targets:
  - {{accelerator: cuda, version: 12.6, arch: [x86_64], cuda_arch: [8.6], ptx: keep, image: a, timeout: 5,
     runner: a, test_runner: a, test_image: a, env: {{A: b}}, repair: {{strip: true}}}}
exclude: [{{python: 3.11}}]
pull_request: [{{arch: arm64}}]
runners: {{cuda_aarch64: [a]}}
hooks: {{before_build: [a]}}
caches: {{build: [a]}}
actions: {{a/b: {"0" * 40} v1}}
build: {{requires: [a], config_settings: {{a: [b]}}, sccache: false}}
repair: {{keep-name: [a], zip_compression_level: 1, max_size: 1MB}}
check: {{ignore: [{{build-path: [a]}}]}}
preflight: {{timeout: 1.5}}
publish: {{to: a, keep_days: 3}}
release: {{version_file: a, edits: [{{files: [a], find: a, replace: b, expect: 1}}]}}
"""


def parser_accepts(document):
    Path("m.yml").write_text(json.dumps(document))
    try:
        return bool(config.load(Path("m.yml")))
    except InputError:
        return False


def places(node, path=()):
    yield path
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield from places(child, (*path, key))


def with_value(document, path, change):
    root = parent = {"": copy.deepcopy(document)}
    *above, last = ("", *path)
    for key in above:
        parent = parent[key]
    parent[last] = change(parent[last])
    return root[""]


def with_unknown_key(value):
    """Actions and finding codes are keys too, but only the parser knows which of them are valid."""
    has_fixed_keys = isinstance(value, dict) and not value.keys() & {"a/b", "build-path"}
    return value | {"unknown": "x"} if has_fixed_keys else value


def test_the_schema_is_a_valid_schema():
    VALIDATOR.check_schema(VALIDATOR.schema)


def test_every_config_that_we_show_is_valid():
    texts = [
        path.read_text()
        for glob in ("ci", "examples/*/ci")
        for path in REPOSITORY.glob(f"{glob}/manywheel.yml")
    ]
    for page in REPOSITORY.glob("docs/*.md"):
        blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
        texts += [text for text in blocks if text.partition(":")[0] in parser.KEYS]
    for text in texts:
        VALIDATOR.validate(yaml.safe_load(text))
        Path("m.yml").write_text(text)
        config.load(Path("m.yml"))


@pytest.mark.parametrize(
    "change",
    [
        lambda value: value,
        with_unknown_key,
        lambda value: value[0] if isinstance(value, list) else value,
        lambda value: [[value]],
    ],
    ids=["as it is", "an unknown key", "one for a list of one", "nested lists"],
)
def test_the_schema_and_the_parser_agree(change):
    document = yaml.safe_load(EVERY_SHAPE)
    assert parser_accepts(document)
    changed = {path: with_value(document, path, change) for path in places(document)}
    assert [path for path, each in changed.items() if VALIDATOR.is_valid(each) != parser_accepts(each)] == []
