import socket

import pytest

from manywheel.catalog import runtimes, variants
from manywheel.options.preflight import PreflightOptions
from manywheel.preflight.install import index_named_by, variant_indexes
from manywheel.preflight.wheel_info import WheelInfo
from tests.support import providers
from tests.support.loopback_index import serve_indexes
from tests.support.preflight import preflight
from tests.support.project import Project


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """Serve package indexes on loopback, and make one of them pip's default index."""
    with serve_indexes(tmp_path / "served") as served:
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {served.url}/default\nno-cache-dir = 1\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("https_proxy", "HTTPS_PROXY"):  # so that no request reaches a real index
            monkeypatch.setenv(name, served.url)
        monkeypatch.delenv("PIP_NO_INDEX")
        yield served


@pytest.fixture
def uv_online(indexes, tmp_path, monkeypatch):
    """Give uv a default index on loopback through uv.toml, which preflight does not read."""
    (tmp_path / "uv.toml").write_text(f'index-url = "{indexes.url}/default"')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    for name in ("UV_NO_CONFIG", "UV_OFFLINE"):
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text("")


@pytest.mark.usefixtures("uv_online")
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
    wheel = project.wheel(metadata="Requires-Dist: torch\nRequires-Dist: rocm\nRequires-Dist: q\n")
    flags = [
        "--config",
        "config.yml",
        "--extra-index-url",
        indexes.publish("mine", Project(tmp_path, "q").wheel()),
    ]
    report = preflight(wheel, *flags)
    assert report["indexes"] == [therock, torch]
    assert report["system"]["runtime_wheels"] == {"rocm": "7.14.0", "torch": "2.14.1+rocm7.14"}

    report = preflight(wheel, *flags, env={"UV_DEFAULT_INDEX": therock}, expect=1)
    assert (report["indexes"], report["codes"]) == ([], ["variant-index-unused", "install-failed"])
    report = preflight(
        wheel, *flags, "--extra-index-url", torch, "-i", therock, env={"PIP_NO_INDEX": 1}, expect=1
    )
    assert (report["indexes"], report["codes"]) == ([], ["install-failed"])


@pytest.mark.usefixtures("uv_online")
@pytest.mark.parametrize(("flags", "version"), [([], "2.14.1+cu126"), (["--torch=2.13"], "2.13.0+cu126")])
def test_the_variants_torch_wins_over_a_newer_one_on_the_default_index(tmp_path, indexes, flags, version):
    indexes.publish("default", providers.torch(tmp_path, "2.16.0", cuda="13.2").path)
    indexes.publish(
        "cu126", *(providers.torch(tmp_path, f"{v}+cu126", "12.6").path for v in ("2.13.0", "2.14.1"))
    )
    torch = f"{{distributions: {{torch: {{index: '{indexes.url}/{{variant}}'}}}}}}"
    (tmp_path / "config.yml").write_text(f"runtimes: {{torch: {torch}}}")
    wheel = Project(tmp_path, version="1+cu126").wheel(metadata="Requires-Dist: torch>=2.4\n")
    assert preflight(wheel, "--config=config.yml", *flags)["system"]["runtime_wheels"] == {"torch": version}


def test_what_counts_as_naming_an_index(tmp_path, monkeypatch):
    def named(**options):
        return index_named_by(PreflightOptions(**options))

    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "x")
    assert named(extra_index_url=("x",), find_links=("x",)) == ""
    assert (named(index_url="x"), named(from_index="x")) == ("--index-url", "--from-index")
    for name in ("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, "x")
        assert named() == name
    (tmp_path / "pip.conf").write_text("[install]\nindex_url = x")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert named() == "pip's index-url setting"
    assert named(keep_variant_indexes=True, from_index="x") == ""
    assert named(keep_variant_indexes=True, index_url="x") == "--index-url"


def test_which_indexes_the_catalog_names(tmp_path):
    def chosen(label, requirement):
        wheel = Project(tmp_path, version=f"1+{label}").wheel(metadata=f"Requires-Dist: {requirement}\n")
        return variant_indexes(WheelInfo.of_file(wheel), runtimes.load())

    for label in ("cu126", "cu130.torch2.14", "cpu.torch2.14", "rocm7.2.torch2.13"):
        assert [url.rpartition("/")[2] for url in chosen(label, "torch>=2")] == [label.partition(".t")[0]]
    assert chosen("cu130.torch2.14", "torchvision") == chosen("cu130", "torch")
    assert chosen("cu126", "numpy") == chosen("cu126", "torch; extra == 'x'") == chosen("mine", "torch") == []
    (older,), (newer,) = chosen("rocm7.14", "rocm[libraries]"), chosen("rocm10.0", "rocm")
    assert older != newer


def test_the_variant_in_a_label():
    labels = ["cu130.torch2.14", "pt27cu128", "rocm7.2.1", "g1a2b.xpu", "cpu", "docu12", "tpu", ""]
    assert [found and found.base for found in map(variants.parse, labels)] == [
        "cu130",
        "cu128",
        "rocm7.2",
        "xpu",
        "cpu",
        *[None] * 3,
    ]


@pytest.mark.parametrize(
    ("label", "version", "cuda", "found"),
    [
        ("cu130", "2.14.1+cpu", None, "cpu"),
        ("cu126", "2.14.1", "13.0", "cu130"),
        ("cu130", "2.14.1", "13.0", None),
        ("cu130", "2.14.1+cu132", "13.2", None),
        ("cpu", "2.14.1+cu130", "13.0", None),
    ],
)
def test_a_torch_of_another_variant_fails(tmp_path, label, version, cuda, found):
    torch = providers.torch(tmp_path, version, cuda)
    wheel = Project(tmp_path, version=f"1+{label}").wheel(metadata="Requires-Dist: torch\n")
    report = preflight(wheel, "--no-index", "-f", torch.path.parent, expect=1 if found else 0)
    cause = f"the wheel is built for {label}, and the installed torch is built for {found}"
    assert report["causes"] == ({"wrong-torch-variant": cause} if found else {})


@pytest.mark.parametrize(
    ("label", "version", "cause"),
    [
        (
            "cpu.torch2.1",
            "2.14.1+cpu",
            "the wheel is built for torch 2.1, and the installed torch is 2.14.1+cpu",
        ),
        ("rocm7.2.torch2.13", "2.13.0+rocm7.1", "the wheel is built for rocm7.2, and"),
        ("cu130.torch2.14", "2.14.0.dev1+cu130", ""),
    ],
)
def test_a_label_may_name_the_torch_too(tmp_path, label, version, cause):
    torch = Project(tmp_path, "torch", version).wheel()
    wheel = Project(tmp_path, version=f"1+{label}").wheel(metadata="Requires-Dist: torch\n")
    report = preflight(wheel, "-f", torch.parent, expect=1 if cause else 0)
    assert [finding["cause"][: len(cause)] for finding in report["findings"]] == ([cause] if cause else [])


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
        "different contents"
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


def test_an_index_that_cannot_be_read_is_named_without_its_secrets(indexes):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusing = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for url, reason in ((refusing, "Connection refused"), (f"{indexes.url}/private", "403")):
            flags = ["--from-index", url.replace("//", "//me:hush@") + "/?token=hush"]
            report = preflight("p", *flags, env={"PIP_RETRIES": 0}, expect=3)
            assert reason in report["causes"]["index-unreachable"]
            assert "hush" not in str(report)


def test_a_published_wheel_for_another_python_is_not_tested(project, indexes):
    url = indexes.publish("ours", project.wheel(metadata="Requires-Python: <3\n"))
    assert preflight("p", "--from-index", url, expect=3)["codes"] == ["wrong-python"]
