"""Metadata options, the SBOM and licence texts."""

import json
import shutil

import pytest

from tests.support.project import TAG, Project, members
from tests.support.tools import manywheel, run, tool

SBOM = "p-1.dist-info/sboms/manywheel.cdx.json"
LICENCES = "p-1.dist-info/licenses/bundled/"


def licences(wheel):
    return {
        name.removeprefix(LICENCES): text
        for name, text in members(wheel).items()
        if name.startswith(LICENCES)
    }


def test_label_and_build_tag_change_everywhere_together(project):
    project.extension(needs=[project.library("liba.so")])
    project.files["p-1.data/data/share/x.txt"] = "x"
    wheel = project.repair("--local-version", "+CU130", "--build-tag", "2")["path"]
    assert wheel.name.startswith("p-1+cu130-2-cp")
    found = members(wheel)
    assert {name.partition("/")[0] for name in found} == {
        "p",
        "p.libs",
        "p-1+cu130.data",
        "p-1+cu130.dist-info",
    }
    assert b"Build: 2\n" in found["p-1+cu130.dist-info/WHEEL"]
    installed = project.install(wheel)
    assert installed.run("import importlib.metadata as m; print(m.version('p'))").stdout == "1+cu130\n"
    assert (installed.folder / "share/x.txt").exists()

    plain = project.repair("--local-version", "", "--build-tag", "", wheel=wheel)["path"]
    assert plain.name.startswith("p-1-cp")
    assert b"Build" not in members(plain)["p-1.dist-info/WHEEL"]
    assert json.loads(members(plain)[SBOM])["metadata"]["component"]["purl"] == "pkg:pypi/p@1"


def test_a_label_in_the_file_name_alone(project):
    project.extension()
    renamed = project.wheel().rename(f"p-1+cu130-{TAG}.whl")
    assert project.repair(wheel=renamed, expect=1)["codes"] == ["version-mismatch"]
    fixed = project.repair("--local-version", "cu130", wheel=renamed)["path"]
    assert b"Version: 1+cu130\n" in members(fixed)["p-1+cu130.dist-info/METADATA"]


def test_requirements_are_added_and_dropped_and_the_rest_is_untouched(project):
    project.extension()
    old = "Requires-Dist: Old_One>=1\nRequires-Dist: old-one[x]; extra == 'y'\nRequires-Dist: kept (>=2)\n"
    wheel = project.wheel(metadata=f"{old}\nRequires-Dist: old-one is prose here\n")
    flags = ["--drop-require", "old.one", "--drop-require", "kpet", "--require", "new>=2 ; os_name=='posix'"]
    report = project.repair(*flags, "--require", "kept>=2", wheel=wheel)
    assert members(report["path"])["p-1.dist-info/METADATA"].decode().splitlines()[3:] == [
        "Requires-Dist: kept (>=2)",
        'Requires-Dist: new>=2; os_name == "posix"',
        "",
        "Requires-Dist: old-one is prose here",
    ]
    assert [finding["fix"] for finding in report["findings"]] == ["did you mean kept?"]


def test_every_bad_option_is_reported_at_once(project):
    flags = [
        "--local-version",
        "a b",
        "--build-tag",
        "x",
        "--require",
        "a>",
        "--lib-dir",
        "../x",
        "--plat",
        "win32",
    ]
    assert (
        manywheel("repair", project.wheel(), *flags, "-z", "12", expect=2).stderr.count("error[usage]") == 6
    )


def test_flags_beat_variables_and_variables_beat_the_file(project):
    project.extension()
    (project.root / "ci").mkdir()
    config = project.root / "ci/manywheel.yml"
    config.write_text("repair: {plat: manylinux_2_28_x86_64, only_plat: true, local_version: 1.10}")
    env = {"AUDITWHEEL_PLAT": "manylinux_2_31_x86_64"}
    assert project.repair()["path"].name.endswith("+1.10-" + TAG.replace("linux", "manylinux_2_28") + ".whl")
    assert project.repair(env=env)["platforms"] == ["manylinux_2_31_x86_64"]
    assert project.repair("--plat", "manylinux_2_34_x86_64", env=env)["platforms"] == [
        "manylinux_2_34_x86_64"
    ]
    config.write_text("repair: {only_plt: true}")
    assert "only_plat" in manywheel("repair", project.wheel(), expect=2).stderr


def test_a_debian_library_brings_its_identity_and_licences(project):
    version = run(tool("dpkg-query"), "-W", "-f=${Version}", "libgomp1").stdout
    project.extension("p/e.so", "-lgomp")
    wheel = project.repair()["path"]
    (component,) = json.loads(members(wheel)[SBOM])["components"]
    assert (component["name"], component["version"]) == ("libgomp1", version)
    assert component["purl"].startswith("pkg:deb/")
    assert b"/usr/" not in members(wheel)[SBOM]
    assert b"RUNTIME LIBRARY EXCEPTION" in licences(wheel)["libgomp1/copyright"]
    assert b"GNU GENERAL PUBLIC LICENSE" in licences(wheel)["libgomp1/GPL-3"]

    more = project.repair("--include", project.library("libx.so"), "-w", "again", wheel=wheel)["path"]
    assert [c["name"] for c in json.loads(members(more)[SBOM])["components"]] == ["libgomp1", "libx"]
    assert licences(more) == licences(wheel)


def install_with_rpm(root, library, scratch):
    (scratch / "COPYING").write_text("the licence")
    (scratch / "a.spec").write_text(
        "Name: alpha\nVersion: 1.2\nRelease: 3\nSummary: a\nLicense: MIT\nAutoReqProv: no\n%description\na\n"
        f"%install\ninstall -D {library} %{{buildroot}}/usr/lib64/liba.so\n"
        f"install -D {scratch}/COPYING %{{buildroot}}/usr/share/licenses/alpha/COPYING\n"
        "%files\n/usr/lib64/liba.so\n%license /usr/share/licenses/alpha/COPYING\n"
    )
    run(tool("rpmbuild"), "-bb", "--define", f"_topdir {scratch}/top", scratch / "a.spec")
    (scratch / ".rpmmacros").write_text("%_dbpath /var/lib/rpm\n")
    (package,) = scratch.glob("top/RPMS/*/alpha-1*.rpm")
    run("unshare", "-r", "env", f"HOME={scratch}", "rpm", "--root", root, "--install", "--nodeps", package)


def install_as_apk_would(root, library, scratch):
    for folder in ("usr/lib", "lib/apk/db", "usr/share/licenses/alpha"):
        (root / folder).mkdir(parents=True)
    shutil.copy(library, root / "usr/lib")
    (root / "usr/share/licenses/alpha/COPYING").write_text("the licence")
    (root / "lib/apk/db/installed").write_text(
        "P:other\nV:9\nF:lib\nR:liba.so.9\n\nP:alpha\nV:1.2-3\nF:usr/lib\nR:liba.so\n"
    )


@pytest.mark.parametrize(("kind", "install"), [("rpm", install_with_rpm), ("apk", install_as_apk_would)])
def test_other_package_databases(project, kind, install):
    a, root = project.library("liba.so"), project.root / "root"
    project.extension(needs=[a], rpath="")
    (root / "etc").mkdir(parents=True)
    (root / "etc/os-release").write_text('NAME="Some OS"\nID="someos"\n')
    install(root, a, project.root)
    wheel = project.repair("--sysroot", root, env={"HOME": project.root})["path"]
    assert json.loads(members(wheel)[SBOM])["components"][0]["purl"] == f"pkg:{kind}/someos/alpha@1.2-3"
    assert licences(wheel) == {"alpha/COPYING": b"the licence"}


def test_a_library_from_no_package(project):
    project.extension(needs=[project.library("liba.so")])
    assert project.repair()["codes"] == ["no-licence-text"]
    (project.build / "LICENSE.txt").write_text("ours")
    report = project.repair()
    assert (report["codes"], licences(report["path"])) == ([], {"liba/LICENSE.txt": b"ours"})
    assert str(project.root).encode() not in members(report["path"])[SBOM]


def test_a_new_label_comes_with_normalised_names(tmp_path):
    project = Project(tmp_path, "My.Project")
    project.extension("p/e.so")
    project.files["My.Project-1.data/data/share/x.txt"] = "x"
    wheel = project.repair("--local-version", "cpu")["path"]
    assert wheel.name.startswith("my_project-1+cpu-")
    assert {"my_project-1+cpu.dist-info/METADATA", "my_project-1+cpu.data/data/share/x.txt"} < {
        *members(wheel)
    }
    shown = "import importlib.metadata as m; print(m.metadata('my-project')['Name'])"
    assert project.install(wheel).run(shown).stdout == "My.Project\n"


def test_a_file_that_installs_where_a_folder_must_be_is_refused(project):
    project.extension()
    project.files |= {"p/x": "", "p-1.data/platlib/p/x/y": ""}
    findings = project.repair(expect=1)["findings"]
    assert [(finding["code"], finding["file"]) for finding in findings] == [("name-clash", "p/x")]


def test_a_linux_tag_for_an_unknown_processor_is_not_called_another_system(project):
    project.extension()
    (finding,) = project.repair(wheel=project.wheel("py3-none-linux_armv6l"), expect=2)["findings"]
    assert finding["code"] == "unknown-platform"
