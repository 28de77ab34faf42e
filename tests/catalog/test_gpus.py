import json

import pytest

from manywheel.catalog import gpus, lanes
from manywheel.catalog.gpus import cuda_gpus
from manywheel.errors import FaultError, InputError


def test_gpus_depend_on_the_version_and_the_cpu():
    assert cuda_gpus("13.0", "x86_64") == ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "10.3", "12.0")
    assert {"11.0", "12.1"} <= set(cuda_gpus("13.0", "aarch64"))
    assert cuda_gpus("12.6.3", "x86_64")[-1] == "9.0"


def test_versions_without_an_entry_use_the_nearest_earlier_one():
    newest = max(gpus.load(), key=float)
    assert cuda_gpus("99.0", "aarch64") == cuda_gpus("99", "aarch64") == cuda_gpus(newest, "aarch64")
    assert cuda_gpus("12.10", "x86_64") == cuda_gpus("12.9", "x86_64")
    assert cuda_gpus("11.8", "x86_64") == cuda_gpus("12.0", "x86_64")


def test_what_is_not_known_widens_the_answer():
    assert cuda_gpus("12", "x86_64") == cuda_gpus("12.9", "x86_64")
    assert {"5.0", "12.0"} <= set(cuda_gpus(None, "x86_64"))
    assert {"5.0", "11.0"} <= set(cuda_gpus("13.0", "ppc64le"))


def test_a_bad_version_is_named():
    with pytest.raises(InputError, match="cu130"):
        cuda_gpus("cu130", "x86_64")


def test_every_lane_builds_for_gpus_that_exist():
    for version, toolkit in lanes.load().accelerators["cuda"].toolkits.items():
        for cpu, listed in toolkit.gpus.items():
            assert {gpu.removesuffix("+PTX") for gpu in listed} <= set(cuda_gpus(version, cpu))


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({}, "no GPUs are listed"),
        ({"13": {"x86_64": "9.0"}}, "13 is not MAJOR.MINOR"),
        ({"13.0": {"x86_64": "9.0 9.0"}}, "twice"),
        ({"13.0": {"x86_64": "sm_90"}}, "sm_90 is not a compute capability"),
        ({"13.0": {"x86_64": "9.0"}, "13.2": {"aarch64": "9.0"}}, "13.0 has no GPUs for aarch64"),
        ({"13.0": ["9.0"]}, "wrong shape"),
    ],
)
def test_bad_data_is_refused(table, complaint):
    with pytest.raises(FaultError, match=complaint):
        gpus.parse(json.dumps({"cuda": table}))
