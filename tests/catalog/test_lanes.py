import json

import pytest

from manywheel.catalog import lanes
from manywheel.config import values
from manywheel.errors import FaultError
from manywheel.options import kinds


def edited(path, value):
    data = entry = json.loads(lanes.DATA.read_text())
    for key in path[:-1]:
        entry = entry[key]
    entry[path[-1]] = value
    return json.dumps(data)


def test_labels_are_those_of_the_upstream_indexes():
    accelerators = lanes.load().accelerators
    assert accelerators["cuda"].label("13.0") == "cu130"
    assert accelerators["rocm"].label("7.14") == "rocm7.14"
    assert accelerators["xpu"].label("") == "xpu"


def test_the_catalog_spells_everything_as_the_config_would():
    catalog = lanes.load()
    assert tuple(map(values.python, catalog.pythons)) == catalog.pythons
    for entry in catalog.accelerators.values():
        for version, toolkit in entry.toolkits.items():
            assert values.accelerator(entry.label(version)) == (entry.name, version)
            for gpus in toolkit.gpus.values() if entry.gpu_key else ():
                assert tuple(map(getattr(kinds, entry.gpu_key), gpus)) == gpus


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["actions", "actions/checkout", "commit"], "v7", "not pinned to a commit"),
        (["architectures", "x86_64", "runner"], "ubuntu-latest", "is not pinned"),
        (["architectures", "s390x", "preflight_image"], "", "needs a preflight_image"),
        (["accelerators", "cpu", "images", "sparc"], "image", "unknown architecture sparc"),
        (["accelerators", "cpu", "plat"], "", "needs a plat"),
        (["accelerators", "cpu", "varient"], "cpu", "varient"),
        (["accelerators", "xpu", "variant"], "cpu", "used twice"),
        (["accelerators", "tpu", "tests"], "npu", "unknown accelerator npu"),
        (
            ["accelerators", "cuda", "versions", "14.0"],
            {"gpus": {"x86_64": "9.0"}},
            "no GPU list for aarch64",
        ),
        (["accelerators", "rocm", "versions", "11"], {"gpus": {"x86_64": "gfx942"}}, "not MAJOR.MINOR"),
        (["tool_python"], "2.7", "not among the Pythons"),
    ],
)
def test_a_bad_entry_is_refused_on_load(path, value, message):
    with pytest.raises(FaultError, match=message):
        lanes.parse(edited(path, value))
