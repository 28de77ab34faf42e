import random
import shutil
from pathlib import Path

import pytest

from manywheel.errors import FaultError
from manywheel.gpucode.trim import apply_trim, verify_trim
from tests.gpucode import samples
from tests.gpucode.samples import Source, cuobjdump_names, names, plan, read_file, sections_of
from tests.support.toolchains import cuobjdump
from tests.support.tools import run, tool


def trim_a_copy(library, declared, **options):
    path = Path(shutil.copy(library, "copy.so"))
    trim = plan(read_file(path), declared, **options).files["lib.so"]
    return path, trim, apply_trim(path, trim)


def verify(path, trim, digest):
    verify_trim(Source(path.read_bytes()), sections_of(path), trim, digest)


def cubins(path, folder):
    Path(folder).mkdir()
    run(cuobjdump(), "--all-fatbin", "--extract-elf", "all", path.resolve(), cwd=folder)
    return {cubin.read_bytes() for cubin in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("library", "declared", "options", "left"),
    [
        ("cuda_library", "8.0;9.0", {}, "sm_100f sm_80 sm_80 sm_90 sm_90 sm_90a"),
        ("cuda_library", "9.0", {"prune": True}, "sm_90 sm_90 sm_90a"),
        ("cuda_library", "9.0+PTX", {"prune": True}, "compute_90 compute_90 sm_90 sm_90 sm_90a"),
        ("rdc_library", "9.0", {}, "sm_90 sm_90"),
    ],
)
def test_cuobjdump_sees_the_planned_result(request, library, declared, options, left):
    original = request.getfixturevalue(library)
    path, trim, digest = trim_a_copy(original, declared, **options)
    verify(path, trim, digest)
    assert sorted(cuobjdump_names(path)) == sorted(names(read_file(path))) == left.split()
    assert cubins(path, "after") <= cubins(original, "before")
    assert not plan(read_file(path), declared, **options).files


def test_nothing_outside_the_containers_changes(cuda_library):
    path, trim, _ = trim_a_copy(cuda_library, "9.0", prune=True)
    old, new = cuda_library.read_bytes(), path.read_bytes()
    start, size = sections_of(path)[".nv_fatbin"]
    assert (len(new), new[:start], new[start + size :]) == (len(old), old[:start], old[start + size :])
    totals = [sum(read_file(file).bytes_by_arch().values()) for file in (cuda_library, path)]
    assert totals[0] - totals[1] == trim.ptx_bytes + trim.pruned_bytes


def test_a_trimmed_file_can_be_trimmed_further(cuda_library):
    at_once = trim_a_copy(cuda_library, "9.0", prune=True)[0].read_bytes()
    stripped = trim_a_copy(cuda_library, "8.0;9.0")[0].rename("stripped.so")
    assert trim_a_copy(stripped, "9.0", prune=True)[0].read_bytes() == at_once


def test_entries_larger_than_a_window_move_intact():
    payload = random.Random(0).randbytes(3_000_008)
    small, large = samples.container(bytes(8), arch=80), samples.container(payload)
    both = large[:8] + (len(small) + len(large) - 32).to_bytes(8, "little") + small[16:] + large[16:]
    path = Path("section")
    path.write_bytes(both)
    apply_trim(path, plan(samples.read_section(".nv_fatbin", both), "9.0", prune=True).files["lib.so"])
    assert path.read_bytes() == large.ljust(len(both), b"\0")


def test_later_edits_do_not_upset_the_confirmation(cuda_library):
    path, trim, digest = trim_a_copy(cuda_library, "9.0", prune=True)
    run(tool("strip"), path)
    run(tool("patchelf"), "--set-rpath", "$ORIGIN/" + "x" * 5000, path)
    verify(path, trim, digest)


def test_a_plan_for_other_bytes_is_refused_before_any_write(cuda_library):
    path, trim, _ = trim_a_copy(cuda_library, "9.0")
    before = path.read_bytes()
    with pytest.raises(FaultError, match="changed after the trim was planned"):
        apply_trim(path, trim)
    assert path.read_bytes() == before


def test_the_confirmation_catches_a_missed_edit_and_damage(cuda_library):
    path, trim, digest = trim_a_copy(cuda_library, "9.0", prune=True)
    with pytest.raises(FaultError, match="entries that were planned"):
        verify(cuda_library, trim, digest)
    good = path.read_bytes()
    first, second = (container.offset for container in trim.containers)
    for at, complaint in {first + 500: "changed device code", second - 1: "cannot be read back"}.items():
        path.write_bytes(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
        with pytest.raises(FaultError, match=complaint):
            verify(path, trim, digest)
