"""Which file's version a cut changes."""

import pytest

from tests.support.in_process import call_json, codes

CONFIG = "project: saxpy\n"


def cut(repo, files, config=""):
    repo.commit({"version.txt": None, "ci/manywheel.yml": CONFIG + config, **files})
    return call_json("release", "cut", "2.14")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", 'zlib = dict(version="1.3.1")\nsetup(name="saxpy", version="2.14.0a0")\n'),
        ("setup.py", 'version = "1.3.1"\n# 2.14.0a1\nOURS = "2.14.0a0"\nsetuptools.setup(version=OURS)\n'),
        ("setup.py", 'zlib = {"version": "1.3.1"}\nfields = {"version": "2.14.0a0"}\nsetup(**fields)\n'),
        (
            "setup.py",
            'CUDA_VERSION = "12.6"\nBASE = "2.14.0a0"\nsetup(version=BASE + tail + "+cu" + CUDA_VERSION)\n',
        ),
        ("setup.py", 'CUDA_VERSION = "126"\nBASE = "2.14.0a0"\nsetup(version=f"{BASE}+cu{CUDA_VERSION}")\n'),
        ("setup.py", 'CUDA_VERSION = "12.6"\nVERSION = "2.14.0a0"\nsetup(version=label(CUDA_VERSION))\n'),
        ("setup.py", 'def main():\n  version = "2.14.0a0"\n  setup(version=version)\n'),
        (
            "setup.py",
            'def get():\n  v = os.getenv("V", "2.14.0a0")\n  return v + sha\nsetup(version=get())\n',
        ),
        ("setup.py", 'def zlib():\n  version = "1.3.1"\nv = v\nVERSION = "2.14.0a0"\nsetup(version=v)\n'),
        (
            "saxpy/__init__.py",
            'try:\n  from .v import __version__\nexcept ImportError:\n  __version__ = "2.14.0a0"\n',
        ),
        ("pyproject.toml", 'project.name = "saxpy"\nproject.version = "2.14.0a0"\n'),
        ("pyproject.toml", '[project]\ndescription = """\nversion = "1.3.1"\n"""\nversion = "2.14.0a0"\n'),
        ("saxpy/__init__.py", 'def f(version="1.3.1"): ...\n__version__ = "2.14.0a0"\n'),
        ("src/other_name/_version.py", '\ufeffversion = __version__ = "2.14.0a0"\r\n'),
        (
            "CMakeLists.txt",
            "# project(old VERSION 1.3.1)\nproject(saxpy # VERSION 1.3.1\n VERSION 2.14.0a0)\n",
        ),
    ],
)
def test_the_projects_own_version_is_changed_and_no_other(repo, name, text):
    assert "cut-no-version" not in codes(cut(repo, {name: text}))
    assert repo.show(name).decode() == text.replace("2.14.0a0", "2.14.0")
    assert repo.show(name, "bump/2.15").decode() == text.replace("2.14.0a0", "2.15.0a0")


TWO_FILES = {
    "pyproject.toml": '[project]\nversion = "2.14.0a0"\n',
    "saxpy/__init__.py": '__version__ = "2.14.0a0"\n',
}


def test_a_copy_that_is_left_behind_is_reported(repo):
    (finding,) = cut(repo, TWO_FILES)["findings"]
    assert (finding["code"], finding["file"]) == ("cut-version-copy", "saxpy/__init__.py")
    assert "version_file: [pyproject.toml, saxpy/__init__.py]" in finding["fix"]


def test_every_listed_file_is_changed(repo):
    assert codes(cut(repo, TWO_FILES, "release: {version_file: [pyproject.toml, saxpy/__init__.py]}")) == []
    assert all(
        b'"2.14.0"' in repo.show(name) and b"2.15.0a0" in repo.show(name, "bump/2.15") for name in TWO_FILES
    )


def test_a_version_from_tags_is_in_no_file(repo):
    files = {"pyproject.toml": "[tool.setuptools_scm]\n", "saxpy/_version.py": 'version = "0.0.0"\n'}
    assert codes(cut(repo, files)) == ["cut-no-version"]


def test_a_placeholder_in_the_package_is_not_the_version(repo):
    assert codes(cut(repo, {"saxpy/__init__.py": '__version__ = "0.0.0"\n'})) == ["cut-no-version"]


def test_a_named_file_may_state_it_anywhere(repo):
    cut(repo, {"meta.py": 'class Meta:\n    version = "2.14.0a0"\n'}, "release: {version_file: meta.py}")
    assert b'"2.14.0"' in repo.show("meta.py")


@pytest.mark.parametrize(("name", "origin"), [("uv.lock", 'source = {editable = "."}'), ("Cargo.lock", "")])
def test_the_copy_in_a_lock_file_is_reported_and_can_be_changed(repo, name, origin):
    other = '[[package]]\nversion = "2.14.0a0"\nsource = "elsewhere"\n'
    lock = f'version = 4\n{other}[[package]]\nversion = "2.14.0a0"\n{origin}'
    repo.commit({"version.txt": "2.14.0a0", name: lock})
    assert "cut-version-copy" in codes(call_json("release", "cut", "2.14", "--dry-run"))
    cut(repo, {"version.txt": "2.14.0a0"}, f"release: {{version_file: [version.txt, {name}]}}")
    assert repo.show(name).decode() == f'version = 4\n{other}[[package]]\nversion = "2.14.0"\n{origin}'
