from pathlib import Path

import pytest

from manywheel import config, matrix
from tests.support.tools import REPOSITORY, manywheel

SETUP_CFG = "[metadata]\nname = My.Lib\n[options]\npython_requires = >=3.12,<3.14"


def init(files, *flags):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    manywheel("init", *flags)
    loaded = config.load(config.DEFAULT_PATH)
    planned = matrix.plan(loaded)
    assert planned.findings == ()
    return loaded, {lane.variant for lane in planned.lanes}


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '\ufeff[project]\nname = "My.Lib"\nrequires-python = ">=3.12.2,<3.14"'},
        {"setup.py": "N = 'My.Lib'\nsetup(ext=E(name='x'), name=N, python_requires='>=3.12,<3.14')"},
        {
            "setup.py": "setup()",
            "setup.cfg": SETUP_CFG,
        },
    ],
)
def test_a_plain_project_gets_its_name_and_pythons_and_no_word_of_gpus(files):
    loaded, variants = init(
        {**files, "third_party/x.cu": "", "env/pyvenv.cfg": "", "env/x.cu": "", "docs/x.cu": ""}
    )
    assert (loaded.project, loaded.pythons, variants) == ("My.Lib", ("3.12", "3.13"), {"cpu"})
    assert not any(word in config.DEFAULT_PATH.read_text().lower() for word in ("gpu", "cuda", "torch"))


def test_a_torch_cuda_extension_gets_both_axes():
    example = REPOSITORY / "examples/torch-extension"
    files = {f"ext/{name}": (example / name).read_text() for name in ("setup.py", "pyproject.toml")}
    loaded, variants = init(files, "--source=ext")
    assert (loaded.source, variants) == ("ext", {"cu126.torch2.14", "cu130.torch2.14"})


def test_the_limited_api_and_hip_sources_are_noticed():
    loaded, variants = init(
        {"setup.py": "setup(name='p', options={'py_limited_api': 'cp310'})", "src/a.hip": ""}
    )
    assert (loaded.abi3, variants) == (True, {"rocm7.2"})


def test_comments_say_nothing_and_the_projects_own_torch_bounds_hold():
    pyproject = '[project]\nname = "p"\ndependencies = ["torch<2.13"]\n[build-system]\nrequires = ["torch"]'
    setup = "E(py_limited_api=True)  # py_limited_api='cp310' one day; no CUDAExtension"
    loaded, variants = init({"pyproject.toml": pyproject, "setup.py": setup})
    assert (loaded.abi3, variants) == (False, {"cpu.torch2.12"})


def test_a_config_is_not_replaced_unasked():
    init({"setup.py": "setup(name='p')"})
    config.DEFAULT_PATH.write_text("mine")
    assert "--force" in manywheel("init", expect=1).stderr
    assert "project: p\n" in manywheel("init", "--dry-run").stdout
    assert config.DEFAULT_PATH.read_text() == "mine"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no pyproject.toml"),
        ({"pyproject.toml": "[project"}, "pyproject.toml: "),
        ({"setup.py": "setup(name=compute())"}, "--project"),
        ({"setup.py": "setup(name='p', python_requires='<3')"}, "requires Python <3"),
    ],
)
def test_what_cannot_be_read_is_said_and_nothing_is_written(files, message):
    for name, text in files.items():
        Path(name).write_text(text)
    assert message in manywheel("init", expect=2).stderr
    assert not Path("ci").exists()
