import pytest

from manywheel.preflight.options import PreflightOptions
from manywheel.preflight.subject import Subject
from manywheel.preflight.variants import variant_indexes, variant_of
from tests.support import providers
from tests.support.loopback_index import serve_indexes
from tests.support.preflight import preflight
from tests.support.project import Project


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """pip's default index is one of them too."""
    with serve_indexes(tmp_path / "served") as served:
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {served.url}/default\nno-cache-dir = 1\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("PIP_NO_INDEX")
        yield served


def test_a_variant_gets_its_dependencies_from_its_own_indexes(tmp_path, indexes):
    indexes.publish("default", providers.torch(tmp_path, "2.14.1", cuda="13.0").path)
    torch = indexes.publish("rocm7.14", providers.torch(tmp_path, "2.14.1+rocm7.14").path)
    therock = indexes.publish("amd", Project(tmp_path, "rocm", "7.14.0").wheel())
    (tmp_path / "config.yml").write_text(f"""
runtimes:
  torch: {{distributions: {{torch: {{index: "{indexes.url}/{{variant}}"}}}}}}
  therock:
    distributions: {{rocm-sdk-core: {{index: "{therock}"}}, rocm-sdk-libraries: {{index: "{therock}"}}}}
""")
    project = Project(tmp_path, version="1+rocm7.14.torch2.14")
    wheel = project.wheel(metadata="Requires-Dist: torch\nRequires-Dist: rocm\n")
    report = preflight(wheel, "--installer", "pip", "--config", "config.yml")
    assert report["indexes"] == [therock, torch]
    assert report["system"]["runtime_wheels"] == {"rocm": "7.14.0", "torch": "2.14.1+rocm7.14"}


def test_which_indexes_the_catalog_names(tmp_path, monkeypatch):
    def chosen(label, requirement, **options):
        wheel = Project(tmp_path, version=f"1+{label}").wheel(metadata=f"Requires-Dist: {requirement}\n")
        return variant_indexes(Subject.of_wheel(wheel), PreflightOptions(**options))

    assert chosen("cu126", "torch") == []  # PIP_NO_INDEX is set
    monkeypatch.delenv("PIP_NO_INDEX")
    assert [url.rpartition("/")[2] for url in chosen("cu126", "torch>=2")] == ["cu126"]
    assert chosen("cu126", "numpy") == chosen("cu126", "torch; extra == 'x'") == chosen("mine", "torch") == []
    assert chosen("cu126", "torch", find_links=("wheels",)) == []
    (older,), (newer,) = chosen("rocm7.14", "rocm[libraries]"), chosen("rocm10.0", "rocm")
    assert older != newer


def test_the_variant_in_a_label():
    labels = ["cu130.torch2.14", "pt27cu128", "rocm7.2.1", "g1a2b.xpu", "cpu", "docu12", "tpu", ""]
    assert list(map(variant_of, labels)) == ["cu130", "cu128", "rocm7.2", "xpu", "cpu", "", "", ""]


@pytest.mark.parametrize(
    ("label", "version", "cuda", "found"),
    [
        ("cu130", "2.14.1+cpu", None, "cpu"),
        ("cu126", "2.14.1", "13.0", "cu130"),
        ("cu130", "2.14.1", "13.0", None),
        ("cpu", "2.14.1+cu130", "13.0", None),
    ],
)
def test_a_torch_of_another_variant_fails(tmp_path, label, version, cuda, found):
    torch = providers.torch(tmp_path, version, cuda)
    wheel = Project(tmp_path, version=f"1+{label}").wheel(metadata="Requires-Dist: torch\n")
    report = preflight(wheel, "--no-index", "-f", torch.path.parent, expect=1 if found else 0)
    cause = f"is built for {label}, but the installed torch {version} is built for {found}"
    assert report["causes"] == ({"wrong-torch-variant": cause} if found else {})


def test_from_index_tests_what_users_get(project, indexes):
    project.extension()
    wheel = project.wheel(metadata="Provides-Extra: more\nRequires-Dist: q; extra == 'more'\n")
    url = indexes.publish("ours", wheel, Project(project.root, "q").wheel())
    flags = ["--installer", "pip", "--from-index", url.replace("//", "//me:secret@")]
    report = preflight(wheel, *flags)
    assert (report["origins"]["e.so"], report["indexes"]) == ("wheel", [url.replace("//", "//****@")])
    assert preflight("p[more]==1", *flags, "--import", "q")["imports"][0]["passed"]


def test_from_index_fails_unless_the_same_wheel_arrives(project, indexes):
    url = indexes.publish("ours", project.wheel())
    project.files["p/new.py"] = ""
    assert (
        "other bytes"
        in preflight(project.wheel(), "--from-index", url, expect=1)["causes"]["index-wheel-differs"]
    )
    indexes.publish("ours", project.wheel(), Project(project.root, version="1+cu130").wheel())
    assert (
        "p-1+cu130"
        in preflight(project.wheel(), "--from-index", url, expect=1)["causes"]["index-wheel-differs"]
    )


def test_no_other_source_can_answer_for_the_index(project, indexes, tmp_path):
    wheel = project.wheel()
    with (tmp_path / "pip.conf").open("a") as config:
        config.write(f"extra-index-url = {indexes.publish('other', wheel)}\nfind-links = {wheel.parent}\n")
    assert preflight(wheel, "--from-index", f"{indexes.url}/empty", expect=1)["codes"] == ["not-on-index"]
