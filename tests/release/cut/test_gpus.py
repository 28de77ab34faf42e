import pytest

from tests.support.in_process import call, call_json, codes
from tests.support.repository import CONFIG

COMMAND = ("release", "cut", "2.14", "--dry-run")


@pytest.mark.parametrize(
    ("settings", "release", "lost", "future", "warnings"),
    [
        ("13.0", "7.5 8.0 8.6 9.0 10.0 12.0", "", True, []),
        ("13.0, cuda_arch: 8.0+PTX", "8.0+PTX", "", False, ["ptx-kept"]),
        ("13.0, cuda_arch: 9.0+PTX, ptx: keep", "9.0+PTX", "", False, []),
        ("13.0, cuda_arch: 9.0+PTX, ptx: strip", "9.0", "10.0 10.3 12.0", True, ["gpus-lost"]),
        ("12.6, cuda_arch: 9.0+PTX", "9.0", "10.0 10.3 12.0", True, ["gpus-lost"]),
        ("12.6, cuda_arch: 8.0", "8.0", "", False, []),
    ],
)
def test_the_proof(repo, settings, release, lost, future, warnings):
    repo.commit({"ci/manywheel.yml": CONFIG.replace("13.0", settings)})
    document = call_json(*COMMAND)
    (lane,) = document["gpus"]
    assert (lane["release"], lane["lost"], lane["loses_future_gpus"]) == (
        release.split(),
        lost.split(),
        future,
    )
    assert [code for code in codes(document) if code in ("gpus-lost", "ptx-kept")] == warnings


def test_gpus_that_an_edit_removes_are_in_the_table(repo):
    edit = '    - {files: ci/manywheel.yml, find: "7.5, ", replace: "", expect: 1}\n'
    repo.commit({"ci/manywheel.yml": CONFIG.replace("13.0", "13.0, cuda_arch: [7.5, 12.0+PTX]") + edit})
    rows = [line.split(maxsplit=3) for line in call(*COMMAND).stdout.splitlines()]
    assert ["cu130-x86_64", "7.5;12.0+PTX", "12.0", "7.5, future ones"] in rows
