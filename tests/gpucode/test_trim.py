import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manywheel.catalog import lanes
from manywheel.catalog.gpus import cuda_gpus
from manywheel.findings import has_errors
from manywheel.gpucode.architectures import Support, cuda_support, parse_cuda_archs
from manywheel.gpucode.model import DeviceCode
from manywheel.gpucode.trim import release_arch_list
from tests.gpucode.samples import KNOWN_GPUS, code_of, names, plan

TORCH = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"


def after(code, planned):
    if not planned.files:
        return code
    pairs = zip(code.containers, planned.files["lib.so"].drops, strict=True)
    return DeviceCode(
        tuple(
            container._replace(entries=tuple(e for at, e in enumerate(container.entries) if at not in drops))
            for container, drops in pairs
        )
    )


@pytest.mark.parametrize(
    ("built", "declared", "options", "left", "warnings"),
    [
        (f"{TORCH} compute_120", "", {}, TORCH, ""),
        (f"{TORCH} compute_120", "8.0;12.0+PTX", {}, TORCH, ""),
        ("sm_120 compute_120", "", {"is_release": False}, "sm_120 compute_120", ""),
        ("sm_120 compute_120", "", {"ptx": "keep"}, "sm_120 compute_120", ""),
        ("sm_80 compute_80", "", {}, "sm_80 compute_80", "ptx-kept"),
        ("sm_80 compute_80", "8.0+PTX", {}, "sm_80 compute_80", "ptx-kept"),
        ("sm_80 compute_80", "8.0;9.0", {}, "sm_80 compute_80", "ptx-kept"),
        ("sm_80 compute_80", "8.0", {}, "sm_80", "gpus-lost"),
        ("sm_80 compute_80 sm_90 compute_90", "", {}, "sm_80 sm_90 compute_90", "ptx-kept"),
        ("compute_90", "8.0", {}, "compute_90", "ptx-kept"),
        ("sm_80 compute_80", "8.0+PTX", {"ptx": "strip", "is_release": False}, "sm_80", "gpus-lost"),
        (f"{TORCH} sm_90a other_75", "9.0", {"prune": True}, "sm_90 sm_90a other_75", "gpus-lost"),
        (TORCH, "8.9", {"prune": True}, "sm_80 sm_86", "gpus-lost"),
        ("sm_100 sm_103a sm_120", "10.0f", {"prune": True}, "sm_100 sm_103a", "gpus-lost"),
        ("sm_90 compute_90 compute_120", "9.0", {"prune": True, "ptx": "keep"}, "sm_90 compute_90", ""),
        ("sm_90 sm_100 compute_90", "9.0+PTX", {"prune": True}, "sm_90 compute_90", "ptx-kept"),
        ("sm_100a compute_90a sm_120a", "8.0", {"prune": True}, "sm_100a", "gpus-lost"),
    ],
)
def test_the_rule(built, declared, options, left, warnings):
    code = code_of(built)
    planned = plan(code, declared, **options)
    assert " ".join(names(after(code, planned))) == left
    assert [(f.severity, f.code) for f in planned.findings] == [("warning", w) for w in warnings.split()]


def test_savings_and_losses_are_reported():
    planned = plan(code_of("sm_75 sm_80 compute_80", "sm_80 compute_80"), "8.0", prune=True)
    assert (planned.ptx_bytes, planned.pruned_bytes) == (160, 75)
    assert planned.lost_gpus == ("7.5", "9.0", "10.0", "10.3", "12.0")
    assert "7.5, 9.0, 10.0, 10.3, 12.0" in planned.findings[0].cause
    described = json.loads(json.dumps(planned.to_json()))
    assert described["files"][0]["dropped_entries"] == {"sm_75": 1, "compute_80": 2}


def test_one_containers_cubin_does_not_stand_in_for_anothers():
    code = code_of("sm_80 sm_90 compute_90", "sm_80 compute_80")
    assert names(after(code, plan(code, "8.0;9.0"))) == ["sm_80", "sm_90", "sm_80", "compute_80"]
    assert [finding.code for finding in plan(code, "8.0;9.0", ptx="strip").findings] == ["ptx-needed"]


@pytest.mark.parametrize(
    ("containers", "declared", "options", "refusal"),
    [
        (["sm_80 compute_80"], "8.0;9.0", {"ptx": "strip"}, "ptx-needed"),
        (["sm_80 compute_80", "compute_80"], "", {"ptx": "strip"}, "ptx-is-only-code"),
        (["sm_80 sm_90"], "", {"prune": True}, "prune-without-archs"),
    ],
)
def test_refusals(containers, declared, options, refusal):
    planned = plan(code_of(*containers), declared, **options)
    assert [(finding.severity, finding.code) for finding in planned.findings] == [("error", refusal)]
    assert not planned.files


def test_unreadable_code_is_left_alone():
    planned = plan(DeviceCode(unreadable="why"), "9.0", ptx="strip", prune=True)
    assert not planned.files
    assert [(f.severity, f.code) for f in planned.findings] == [("warning", "device-code-unreadable")]


@pytest.mark.parametrize(
    ("declared", "released"),
    [
        ("8.0+PTX", "8.0+PTX"),
        ("8.0+PTX;9.0+PTX", "8.0;9.0+PTX"),
        ("8.0+PTX;12.0+PTX", "8.0+PTX;12.0"),
        ("9.0a+PTX;12.0;12.0+PTX", "9.0a;12.0"),
        ("", ""),
    ],
)
def test_the_rule_on_an_arch_list(declared, released):
    assert ";".join(map(str, release_arch_list(parse_cuda_archs(declared), KNOWN_GPUS))) == released


def test_no_default_lane_releases_ptx():
    for version, toolkit in lanes.load().accelerators["cuda"].toolkits.items():
        for cpu, listed in toolkit.gpus.items():
            released = release_arch_list(parse_cuda_archs(listed), cuda_gpus(version, cpu))
            assert not any(arch.ptx for arch in released)


ARCHS = ["75", "80", "86", "90", "90a", "100", "100f", "103f", "120", "120a"]
ENTRIES = st.sampled_from([f"{kind}_{arch}" for kind in ("sm", "compute") for arch in ARCHS] + ["other_90"])


@settings(max_examples=500)
@given(
    containers=st.lists(st.lists(ENTRIES, max_size=6).map(" ".join), max_size=3),
    declared=st.lists(st.sampled_from([*ARCHS, "80+PTX", "120+PTX"]), max_size=3),
    ptx=st.sampled_from(["auto", "keep", "strip"]),
    prune=st.booleans(),
)
def test_what_every_plan_guarantees(containers, declared, ptx, prune):
    code = code_of(*containers)
    planned = plan(code, declared, ptx=ptx, prune=prune)
    if has_errors(planned.findings):
        assert ptx == "strip" or (prune and not declared)
        return
    trimmed = after(code, planned)
    again = plan(trimmed, declared, ptx=ptx, prune=prune)
    assert not again.files and not has_errors(again.findings)
    assert ptx != "strip" or not any(name.startswith("compute") for name in names(trimmed))

    lost = set()
    for old, new in zip(code.containers, trimmed.containers, strict=True):
        assert bool(new.entries) == bool(old.entries)
        for arch in parse_cuda_archs(declared):
            assert cuda_support(new.entries, arch.gpu) == cuda_support(old.entries, arch.gpu)
        for arch in parse_cuda_archs(KNOWN_GPUS):
            if cuda_support(old.entries, arch.gpu) > cuda_support(new.entries, arch.gpu) == Support.NONE:
                lost.add(str(arch))
    assert set(planned.lost_gpus) == lost
    assert not lost or declared or ptx == "strip"
