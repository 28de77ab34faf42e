import pytest

from manywheel.wheel.filename import WheelName

PYTHONS = ("3.7", "3.10", "3.12", "3.14", "3.14t")


@pytest.mark.parametrize(
    ("tag", "fitting", "oldest", "is_open_ended"),
    [
        ("cp312-cp312", "3.12", "3.12", False),
        ("cp37-cp37m", "3.7", "3.7", False),
        ("cp314-cp314t", "3.14t", "3.14", False),
        ("cp312-none", "3.12", "3.12", False),
        ("cp312-abi3", "3.12 3.14", "3.12", True),
        ("py312-none", "3.12 3.14 3.14t", "3.12", True),
        ("py2.py3-none", " ".join(PYTHONS), "3.0", True),
        ("pp310-pypy310_pp73", "", "3.10", False),
    ],
)
def test_which_pythons_a_tag_fits(tag, fitting, oldest, is_open_ended):
    name = WheelName.parse(f"p-1-{tag}-linux_x86_64.whl")
    assert [python for python in PYTHONS if name.fits_python(python)] == fitting.split()
    assert (name.python_versions[-1], "3.20" in name.python_versions) == (oldest, is_open_ended)


@pytest.mark.parametrize(("platform", "fits"), [("any", True), ("linux_s390x", True), ("win32", False)])
def test_the_platform_must_fit_too(platform, fits):
    assert WheelName.parse(f"p-1-py3-none-{platform}.whl").fits_python("3.12", ["linux_s390x"]) is fits


@pytest.mark.parametrize(
    ("file_name", "cpython"),
    [
        ("PyYAML-6.0-cp310-cp310-manylinux_2_17_s390x.manylinux2014_s390x.whl", "3.10"),
        ("a.b-1!2.0+cu130-2b-cp314-cp314t-linux_x86_64.whl", "3.14t"),
        ("p-1-cp39-abi3-linux_x86_64.whl", None),
        ("p-1-py2.py3-none-any.whl", None),
    ],
)
def test_a_wheel_name_keeps_its_spelling(file_name, cpython):
    name = WheelName.parse(file_name)
    assert (str(name), name.cpython) == (file_name, cpython)
