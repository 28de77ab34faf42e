"""Repair wheels of ten times the usual size. `python -m benchmarks.scale` measures the same wheels."""

import os
import shutil
import sys
import zipfile

import pytest

from benchmarks import shapes
from tests.support.project import Installed
from tests.support.tools import REPOSITORY, manywheel, manywheel_json, run, tool

DEEPER_THAN_THE_STACK = 1100
MOST_MEMORY = 200_000_000


def repaired(wheel):
    (report,) = manywheel_json("repair", wheel)["wheels"]
    manywheel("check", report["output"])
    return report


def peak_memory(folder, *arguments):
    probe = [sys.executable, "-m", "benchmarks.probe", folder / "peaks"]
    run(*probe, "manywheel", *arguments, env={**os.environ, "PYTHONPATH": str(REPOSITORY)})
    return int((folder / "peaks").read_text().split()[0])


def assert_accepted(folder, wheel, member, size):
    """Assert that unzip, pip and uv accept the wheel. They run one at a time, to save disk space."""
    run(tool("unzip"), "-tq", wheel)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", "site", wheel)
    assert (folder / "site" / member).stat().st_size == size
    run(sys.executable, "-c", "import p.e", cwd="site", env={})
    shutil.rmtree("site")
    installed = Installed(folder / "env", wheel)
    assert (installed.site / member).stat().st_size == size
    installed.run("import p.e")


def test_a_graph_deeper_than_the_stack(tmp_path):
    wheel = shapes.cycle_in_wheel(tmp_path, DEEPER_THAN_THE_STACK)
    (planned,) = manywheel_json("repair", "--dry-run", wheel)["wheels"]
    (checked,) = manywheel_json("check", wheel)["wheels"]
    assert len(planned["edited"]) == checked["binaries"] - 1 == DEEPER_THAN_THE_STACK


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (shapes.cycle_on_host, 30),
        *(
            pytest.param(build, 1500, marks=pytest.mark.large)
            for build in (shapes.chain_in_wheel, shapes.cycle_in_wheel, shapes.chain_on_host)
        ),
    ],
)
def test_a_deep_graph_is_repaired_and_loads(tmp_path, build, count):
    report = repaired(build(tmp_path, count))
    shutil.rmtree("host", ignore_errors=True)
    assert len(Installed(tmp_path / "env", report["output"]).mapped("import p.e", "libn")) == count


@pytest.mark.parametrize("command", ["repair", "check"])
def test_a_fault_at_every_depth_is_reported_briefly(tmp_path, command):
    (report,) = manywheel_json(command, shapes.broken_chain(tmp_path, 100), expect=1)["wheels"]
    causes = [finding["cause"] for finding in report["findings"] if finding["code"] == "missing-library"]
    assert len(causes) == 100
    tail = " -> ".join(f"p/lib/libn{number}.so" for number in range(93, 100))
    assert causes[-1].endswith(f"reached by p/e.so -> (93 more) -> {tail}")


@pytest.mark.large
@pytest.mark.parametrize(
    ("build", "size"), [(shapes.many_members, 120_000), (shapes.gigabytes, 6 << 30)], ids=["members", "bytes"]
)
def test_a_huge_wheel_takes_little_memory_and_installs(tmp_path, build, size):
    try:
        wheel = build(tmp_path, size)
        repair = peak_memory(tmp_path, "repair", wheel)
        wheel.unlink()
        shutil.rmtree("host", ignore_errors=True)  # so that only an edited library loads
        (output,) = tmp_path.glob("wheelhouse/*.whl")
        check = peak_memory(tmp_path, "check", output)
        print(
            f"peak memory: repair {repair:,}, check {check:,}; the wheel has {output.stat().st_size:,} bytes"
        )
        with zipfile.ZipFile(output) as archive:
            members = archive.infolist()
        largest = max(members, key=lambda member: member.file_size * member.filename.startswith("p/"))
        assert len(members) > 120_000 or (largest.file_size > 4 << 30 and output.stat().st_size > 6 << 30)
        assert_accepted(tmp_path, output, largest.filename, largest.file_size)
        assert max(repair, check) < MOST_MEMORY
    finally:
        shutil.rmtree(tmp_path)
