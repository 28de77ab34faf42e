"""`--require-device`, tested against fake driver libraries that the tests compile."""

import pytest

from manywheel.preflight.devices import accelerators_for
from manywheel.preflight.system import has_rocm_device, has_tpu
from tests.support.preflight import drivers, preflight
from tests.support.project import Project


@pytest.mark.parametrize(
    ("label", "accelerator"), [("cu130.torch2.14", "cuda"), ("cu13", "cuda"), ("xpu", "xpu")]
)
def test_the_device_is_required_with_any_script_or_none(tmp_path, label, accelerator):
    project = Project(tmp_path, version=f"1+{label}")
    (tmp_path / "use.py").touch()
    report = preflight(project.wheel(), "--require-device", env=drivers(project, accelerator))
    assert report["causes"] == {"device-found": f"this machine has a device for {accelerator}"}
    other = drivers(project, "xpu" if accelerator == "cuda" else "cuda")
    report = preflight(project.wheel(), "--require-device", "--smoke", "use.py", env=other, expect=1)
    assert report["causes"]["device-required"].startswith(f"no {accelerator} device: ")


def test_a_hidden_device_is_absent(tmp_path):
    project = Project(tmp_path, version="1+cu130")
    env = {**drivers(project, "cuda"), "CUDA_VISIBLE_DEVICES": ""}
    report = preflight(project.wheel(), "--require-device", env=env, expect=1)
    assert report["causes"] == {"device-required": "no cuda device: libcuda.so.1 returned error 100"}


def test_which_device_a_wheel_is_for():
    hip = ["libamdhip64.so.7"]
    assert accelerators_for("cuda", hip) == ["cuda"]
    assert accelerators_for("rocm", []) == accelerators_for("", hip) == ["rocm"]
    assert accelerators_for("cpu", []) == accelerators_for("", []) == ["cuda", "rocm", "xpu", "tpu"]


def test_rocm_and_tpu_devices_are_read_from_the_kernel(tmp_path):
    nodes, pci = "sys/class/kfd/kfd/topology/nodes", "sys/bus/pci/devices"
    steps = [
        ({f"{nodes}/0/properties": "cpu_cores_count 8\nsimd_count 0", "dev/kfd": ""}, (False, False)),
        ({f"{pci}/1/vendor": "0x1ae0", f"{pci}/1/class": "0x020000"}, (False, False)),  # a network card
        ({f"{nodes}/1/properties": "cpu_cores_count 0\nsimd_count 1216"}, (True, False)),
        ({f"{pci}/2/vendor": "0x1ae0", f"{pci}/2/class": "0xff0000"}, (True, True)),
    ]
    for files, expected in steps:
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        assert (has_rocm_device(tmp_path), has_tpu(tmp_path)) == expected
    (tmp_path / "dev/kfd").unlink()  # as in a container that was started without the device
    assert not has_rocm_device(tmp_path)
