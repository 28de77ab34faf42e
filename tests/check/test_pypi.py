"""`check --pypi`. PyPI cannot be asked, so twine confirms the faults that it knows."""

import io
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.archives import PKG_INFO, rezipped, sdist
from tests.support.inputs import published
from tests.support.project import ARCH, PYTHON, Project, members
from tests.support.tools import manywheel, run

ANY = "py3-none-any"
DESCRIBED = "Description-Content-Type: text/markdown\n\n# p\n"


def refusals(report):
    return [finding["cause"] for finding in report["findings"] if finding["severity"] == "error"]


def twine_accepts(path):
    return not run(sys.executable, "-m", "twine", "check", path, expect=None).returncode


def test_what_pypi_has_accepted_passes(check, project):
    fields = "Author-email: A <a@example.org>\nClassifier: Typing :: Typed\nProject-URL: Docs, https://a.example/\n"
    fields += (
        "License-File: LICENSE\nRequires-Dist: x>=1; extra == 'y'\nProvides-Extra: y\nHome-page: UNKNOWN\n"
    )
    assert check("--pypi", tag=ANY, metadata=fields + DESCRIBED)["seen"] == []
    assert check("--pypi", wheel=sdist({"PKG-INFO": PKG_INFO + DESCRIBED}))["seen"] == []
    assert check("--pypi", tag=ANY)["seen"] == ["note no-description p-1.dist-info/METADATA"]
    for glob in ("requests-*", "nvidia_cuda_runtime-13.0*", "pyyaml-*x86_64*"):
        assert refusals(check("--pypi", wheel=published(glob))) == []


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("Requires-Dist: x @ https://a.example/x.whl", "requires x by a URL"),
        ("Provides-Dist: x @ https://a.example/x.whl", "requires x by a URL"),
        ("Classifier: Private :: Do Not Upload", "is not a classifier"),
        ("Classifier: Natural Language :: Ukranian", "is deprecated"),
        (f"Summary: {'x' * 513}", "longer than 512"),
        ("Summary: two\n lines", "single line"),
        ("Author-email: nobody at home", "not a valid email"),
        ("Home-page: a.example", "not an http or https URL"),
        (f"Project-URL: {'x' * 33}, https://a.example", "1 to 32 characters"),
        ("License-Expression: MIT", "2.4"),
        ("Provides-Extra: not an extra", "not an extra"),
        ("Requires-Python: 3.10", "3.10"),
        ("Description-Content-Type: text/html", "text/html"),
        ("Invented: field", "Invented is unknown"),
    ],
    ids=lambda text: text[:24],
)
def test_metadata_that_pypi_refuses_is_an_error_only_with_the_flag(check, fields, reason):
    assert refusals(check(tag=ANY, metadata=f"{fields}\n")) == []
    for report in (
        check("--pypi", tag=ANY, metadata=f"{fields}\n"),
        check("--pypi", wheel=sdist({"PKG-INFO": f"{PKG_INFO}{fields}\n"})),
    ):
        (cause,) = refusals(report)
        assert reason in cause


def test_a_readme_that_does_not_render_is_an_error_as_it_is_for_twine(project, check):
    markdown = "\n# p\n\nSee `this`_ and **that.\n"
    assert not twine_accepts(project.wheel(ANY, markdown))
    report = check("--pypi", tag=ANY, metadata=markdown)
    assert "does not render as reStructuredText: line 3" in refusals(report)[0]
    assert 'readme = "README.md"' in report["text"]
    fixed = f"Description-Content-Type: text/markdown\n{markdown}"
    assert (twine_accepts(project.wheel(ANY, fixed)), check("--pypi", tag=ANY, metadata=fixed)["seen"]) == (
        True,
        [],
    )


def test_a_local_version_and_a_plain_linux_tag_are_errors_that_repair_mends(check, tmp_path):
    project = Project(tmp_path, version="1+cpu")
    project.extension()
    wheel = project.wheel(f"{PYTHON}-{PYTHON}-linux_{ARCH}", DESCRIBED)
    report = check("--pypi", wheel=wheel)
    assert report["seen"] == ["error pypi-refuses", "error pypi-refuses p-1+cpu.dist-info/METADATA"]
    assert f"linux_{ARCH}" in report["text"] and "--local-version ''" in report["text"]
    assert check("--pypi", wheel=project.repair("--local-version", "", wheel=wheel)["path"])["seen"] == []


@pytest.mark.parametrize(
    ("platform", "is_accepted"),
    [
        ("macosx_14_0_universal2", True),
        ("linux_armv7l", True),
        ("musllinux_1_2_ppc64", False),
        ("freebsd_14_amd64", False),
    ],
)
def test_only_some_platforms_are_accepted(check, platform, is_accepted):
    assert (refusals(check("--pypi", tag=f"py3-none-{platform}")) == []) == is_accepted


def test_a_wheel_over_100_mib_is_an_error_unless_the_project_has_its_own_limit(project, check):
    project.files["p/data"] = bytes(100 << 20)
    stored = project.wheel(ANY, method=zipfile.ZIP_STORED)
    (cause,) = refusals(check("--pypi", wheel=stored))
    assert "104.9 MB" in cause
    assert refusals(check("--pypi", "--max-size=200MiB", wheel=stored)) == []
    Path("own.yml").write_text("format: 1\ntargets: [{accelerator: cpu}]\ncheck: {max_size: 200MiB}\n")
    assert refusals(check("--pypi", "--config=own.yml", wheel=stored)) == [cause]
    (cause,) = refusals(check("--pypi", wheel=project.wheel(ANY)))
    assert "more than 50 times its size" in cause


def test_a_zip_that_was_written_to_a_pipe_is_an_error_that_repair_mends(project, check):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    wheel, pipe = project.wheel(ANY, DESCRIBED), Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, data in members(wheel).items():
            archive.writestr(name, data)
    wheel.write_bytes(pipe.getvalue())
    assert check(wheel=wheel)["seen"] == []
    (cause,) = refusals(check("--pypi", wheel=wheel))
    assert "data descriptors" in cause
    assert (
        check("--pypi", wheel=project.repair("--allow-pure-python-wheel", wheel=wheel)["path"])["seen"] == []
    )


def test_names_that_are_not_normalised_are_errors(check, tmp_path):
    (cause,) = refusals(check("--pypi", wheel=Project(tmp_path, "My.Pkg").wheel(ANY)))
    assert "must start with my_pkg" in cause
    old_style = sdist({"PKG-INFO": PKG_INFO.replace("Name: p", "Name: my-pkg")}, "my-pkg-1.tar.gz")
    assert check(wheel=old_style)["seen"] == []
    assert "must be called my_pkg-1.tar.gz" in refusals(check("--pypi", wheel=old_style))[0]


def test_licence_fields_and_commands_are_checked(project, check):
    project.files["p-1.dist-info/entry_points.txt"] = "[console_scripts]\na+b = p:main\n"
    wheel = project.wheel(ANY, f"License: MIT\nLicense-Expression: MIT\nLicense-File: LICENSE\n{DESCRIBED}")
    rezipped(wheel, {"p-1.dist-info/METADATA": lambda text: text.replace(b"2.1", b"2.4")})
    assert check("--pypi", wheel=wheel)["seen"] == [
        "error pypi-refuses p-1.dist-info/entry_points.txt",
        "error metadata-mismatch p-1.dist-info/licenses/LICENSE",
        "error pypi-refuses p-1.dist-info/METADATA",
    ]
    lacking = sdist({"PKG-INFO": PKG_INFO.replace("2.2", "2.4") + "License-File: LICENSE\n"})
    assert "License-File: LICENSE" in refusals(check("--pypi", wheel=lacking))[0]


def test_without_the_extra_the_flag_is_refused(project):
    Path("hidden").mkdir()
    Path("hidden/readme_renderer.py").write_text("raise ModuleNotFoundError(name='readme_renderer')")
    said = manywheel("check", "--pypi", project.wheel(ANY).absolute(), cwd="hidden", expect=2).stderr
    assert "pip install '.[pypi]'" in said
