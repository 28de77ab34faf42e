"""A pins file whose entries have no effect."""

import json
from pathlib import Path

import pytest

from tests.support.in_process import call_json


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"image": {"cpu-x86_64": "a:1"}}, "did you mean `images`?"),
        ({"images": {"cpu-x86-64": "a:1"}}, "did you mean `cpu-x86_64`?"),
        ({"gpus": {"cu126-aarch64": ["9.0"]}}, "cu126-aarch64, which no lane uses"),
        ({"requirements": {"xpu": ["torch==2.14.1"]}}, "xpu, which no lane uses"),
        ({"images": {"cpu-x86_64": "none"}}, "names no image for cpu-x86_64"),
        ({"images": {"cpu-x86_64": ""}}, "names no image for cpu-x86_64"),
    ],
)
def test_each_is_reported(tables, message):
    Path("m.yml").write_text("project: p\npython: 3.12\ntargets: cpu")
    unpinned = call_json("matrix", "--config=m.yml")["include"]
    Path("m.pins.json").write_text(json.dumps({"format_version": 1, **tables}))
    document = call_json("matrix", "--config=m.yml")
    (finding,) = document["findings"]
    assert finding["code"] == "pin-unused" and message in finding["cause"] + finding["fix"]
    assert document["include"] == unpinned
