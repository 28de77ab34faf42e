import json
import shutil
import zipfile
from datetime import datetime, timezone
from pathlib import Path

import pytest

from manywheel.errors import FaultError
from manywheel.release.index.manifest import Manifest, Place
from manywheel.release.index.publish import PublishOptions, publish
from manywheel.release.index.summary import Summary
from manywheel.release.status.job import newest_nightlies
from tests.release.index.hosted import CONFIG, Watched, anchors, command, wheel, write_config
from tests.support.tools import REPOSITORY


def test_each_wheel_goes_to_its_channel_and_variant(any_index):
    wheels = [wheel("2.dev1+cu130"), wheel("1+rocm7.14", build="2"), wheel("1"), wheel("1rc1", name="My_Pkg")]
    assert any_index.publish(*wheels).actions == ["add"] * 4
    any_index.publish(wheel("1"), "--channel", "release", "--variant", "cu126")
    assert any_index.crawl() == [
        "cu126/p/p-1-py3-none-any.whl",
        "nightly/cu130/p/p-2.dev1+cu130-py3-none-any.whl",
        "test/cpu/my-pkg/My_Pkg-1rc1-py3-none-any.whl",
        "test/cpu/p/p-1-py3-none-any.whl",
        "test/rocm7.14/p/p-1+rocm7.14-2-py3-none-any.whl",
    ]
    assert list(anchors(f"{any_index.url}/test/cpu/")) == ["my-pkg", "p"]


def test_pages_say_what_the_peps_ask(index):
    path = wheel("1+cu130", metadata="Requires-Python: >=3.9,<4\n")
    (file,) = index.publish(path, "--url", f"{index.url}/").files
    folder = index.folder / "test/cu130/p"
    assert file["url"] == f"{index.url}/test/cu130/p/p-1%2Bcu130-py3-none-any.whl"
    assert 'data-requires-python="&gt;=3.9,&lt;4"' in (folder / "index.html").read_text()
    metadata = zipfile.ZipFile(path).read("p-1+cu130.dist-info/METADATA")
    assert (folder / f"{path.name}.metadata").read_bytes() == metadata
    link = index.links("test/cu130/p/")[path.name]
    assert "data-dist-info-metadata" not in link  # pip 23.0 would read it, and refuse My_Pkg as my-pkg
    page = json.loads((folder / "index.json").read_text())
    assert (page["meta"]["api-version"], page["name"], page["versions"]) == ("1.1", "p", ["1+cu130"])
    assert page["files"] == [
        {
            "filename": path.name,
            "url": "p-1%2Bcu130-py3-none-any.whl",
            "hashes": {"sha256": link["href"].rpartition("=")[2]},
            "requires-python": ">=3.9,<4",
            "core-metadata": {"sha256": link["data-core-metadata"].removeprefix("sha256=")},
            "size": path.stat().st_size,
            "upload-time": file["uploaded"],
            "yanked": False,
        }
    ]


def test_the_same_file_again_changes_nothing_and_another_under_its_name_is_refused(any_index):
    first = wheel("1+cpu")
    any_index.publish(first)
    before = any_index.contents()
    assert any_index.publish(first).actions == ["keep"]
    assert any_index.publish(wheel("1+xpu"), wheel("1+cpu", content="other"), expect=1).errors == [
        "name-taken"
    ]
    assert any_index.contents() == before


def test_nothing_is_uploaded_if_the_last_wheel_is_over_budget(any_index):
    noise = ",".join(str(number**7) for number in range(2000))
    wheels = [wheel("1+cpu"), wheel("1+xpu"), wheel("1+cu130", content=noise)]
    assert any_index.publish(*wheels, "--max-size", "5kB", expect=1).errors == ["over-budget"]
    assert any_index.contents() == {}


def test_a_dry_run_prints_the_plan_and_writes_nothing(any_index):
    done = command("publish", wheel("1+cpu"), *any_index.flags, "--dry-run")
    assert "would add  test/cpu/p/p-1+cpu-py3-none-any.whl" in done.stdout
    assert any_index.contents() == {}


def test_adding_a_wheel_touches_no_old_one(any_index):
    any_index.publish(wheel("1.dev1"), wheel("1.dev2"))
    keys = []
    site = any_index.site(lambda store: Watched(store, lambda _, key: keys.append(key)))
    publish(site, [wheel("1.dev3")], PublishOptions())
    assert {key.rpartition("/")[2].split("-")[1] for key in keys if ".whl" in key} == {"1.dev3"}
    assert len(any_index.crawl()) == 3


def test_all_refusals_come_at_once(index):
    index.publish(wheel("1+cpu"))
    mislabelled = wheel("1")
    mislabelled = mislabelled.rename(mislabelled.with_name("p-1+cu130-py3-none-any.whl"))
    done = index.publish(mislabelled, wheel("1+cpu", content="other"), expect=1)
    assert done.errors[-1] == "name-taken" and len(done.errors) > 1
    assert mislabelled.name in done.stderr
    assert index.crawl() == ["test/cpu/p/p-1+cpu-py3-none-any.whl"]


def test_wheels_of_one_variant_must_agree(index):
    wheels = [wheel("1", python="3.12"), wheel("1", python="3.13", metadata="Requires-Dist: numpy\n")]
    assert index.publish(*wheels, expect=1).errors == ["wheels-disagree"]
    index.publish(*wheels, "--ignore", "wheels-disagree")


def test_a_wheel_must_agree_with_those_published_before_it(any_index):
    any_index.publish(wheel("1+cpu", build="1", python="3.12"))
    late = wheel("1+cpu", build="1", python="3.13", metadata="Requires-Dist: numpy\n")
    done = any_index.publish(late, expect=1)
    assert done.errors == ["wheels-disagree"] and "only this one has Requires-Dist: numpy" in done.stderr
    keys = []
    site = any_index.site(lambda store: Watched(store, lambda _, key: keys.append(key)))
    publish(site, [wheel("1+cpu", build="1", python="3.13")], PublishOptions())
    assert {key.rpartition(".")[2] for key in keys if "cp312" in key} == {"metadata"}
    any_index.publish(wheel("1+cpu", build="2", python="3.13", metadata="Requires-Dist: numpy\n"))


def test_a_disagreement_that_was_let_through_does_not_fail_a_rerun(index):
    first, late = wheel("1", python="3.12"), wheel("1", python="3.13", metadata="Requires-Dist: numpy\n")
    index.publish(first)
    index.publish(late, "--ignore", "wheels-disagree:elsewhere/*", expect=1)
    index.publish(late, "--ignore", "wheels-disagree")
    assert index.publish(late).actions == ["keep"]


@pytest.mark.parametrize(("version", "name"), [("1.0", "p"), ("1", "P")])
def test_another_spelling_of_a_published_name_is_refused(index, version, name):
    index.publish(wheel("1"))
    assert index.publish(wheel(version, name=name), expect=1).errors == ["name-taken"]


def test_a_wheel_that_changes_after_its_check_is_not_published(any_index):
    path = wheel("1")

    def rebuild(method, _):
        if method == "add":
            shutil.copy(wheel("1", content="other"), path)

    with pytest.raises(FaultError, match="changed between being checked and being uploaded"):
        publish(any_index.site(lambda store: Watched(store, rebuild)), [path], PublishOptions())
    assert not [key for key in any_index.contents() if not key.endswith((".lock", ".metadata"))]


def test_the_config_gives_destination_address_and_budget_and_flags_beat_it(index):
    write_config(f"publish: {{to: {index.folder}, url: 'https://example.org/whl', max_size: 100B}}")
    assert command("publish", wheel("1"), "--json", expect=1).errors == ["over-budget"]
    (file,) = command("publish", wheel("1"), "--max-size", "1MB", "--json").files
    assert file["url"].startswith("https://example.org/whl/test/")
    (file,) = command("publish", wheel("1"), "--max-size", "1MB", "--to", "other", "--json").files
    assert file["url"] == "test/cpu/p/p-1-py3-none-any.whl"


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ([], "usage"),
        (["--to", "ftp://user:hunter2@host/x"], "bad-destination"),
        (["--to", "s3://"], "bad-destination"),
        (["--to", "s3:/bucket"], "bad-destination"),
        (["--to", "github://owner"], "bad-destination"),
        (["--to", "github://owner/repo"], "usage"),
        (["--to", "out", "--pages", "pages"], "usage"),
        (["--to", "out", "--url", "https://user:hunter2@example.org/"], "usage"),
        (["--to", "out", "--url", "example.org"], "usage"),
        (["--to", "out", "--variant", "../up"], "bad-variant"),
        (["--to", "out", "--variant", "nightly"], "bad-variant"),
        (["--to", "out", "--only", "*"], "usage"),
        (["--to", "out", "--only", "*cu130*", "--config", "matrix.yml"], "pattern-unmatched"),
        (["--to", "out", "--max-size", "large"], "usage"),
        (["missing-1-py3-none-any.whl", "--to", "out"], "unreadable-input"),
    ],
)
def test_a_call_that_cannot_be_understood(words, code):
    Path("matrix.yml").write_text(CONFIG)
    done = command("publish", wheel("1"), *words, "--json", expect=2)
    assert done.errors == [code]
    assert "hunter2" not in done.stdout + done.stderr and not Path("out").exists()


def test_two_different_wheels_of_one_name_and_a_label_that_is_a_channel(index):
    done = index.publish(wheel("1"), wheel("1", content="other"), wheel("1+test"), expect=2)
    assert done.errors == ["name-taken", "bad-variant"]


@pytest.mark.parametrize("key", ["index.json", "test/cpu/p/manifest.json"])
@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ('"format_version": 1', '"format_version": 3', "index-too-new"),
        ('"uploaded"', '"other"', "index-damaged"),
        ('"uploaded": "', '"uploaded": 1, "other": "', "index-damaged"),
        ('"p', '"../p', "index-damaged"),
        ("}\n", "", "index-damaged"),
    ],
)
def test_a_stored_document_that_cannot_be_trusted_stops_everything(index, key, old, new, code):
    index.publish(wheel("1"))
    (index.folder / key).write_text((index.folder / key).read_text().replace(old, new))
    before = index.contents()
    assert index.publish(wheel("2"), expect=2).errors == [code]
    assert index.contents() == before


def test_pages_that_are_not_ours_are_never_overwritten(index):
    (index.folder / "test/cpu/p").mkdir(parents=True)
    for page in ("index.html", "test/cpu/p/index.html"):
        (index.folder / page).write_text("mine")
    assert index.publish(wheel("1"), expect=1).errors == ["foreign-index"]
    assert index.publish(wheel("1+xpu")).codes == ["foreign-page"]
    assert [key for key, content in sorted(index.contents().items()) if content == b"mine"] == [
        "index.html",
        "test/cpu/p/index.html",
    ]


def test_an_index_in_format_1_stays_readable():
    """The example in the documentation defines the stored format."""
    text = (REPOSITORY / "docs/index-format.md").read_text()
    manifest, _, summary = (part.partition("```")[0] for part in text.split("```json\n")[1:])
    place = Place("test", "cu130", "saxpy")
    assert json.loads(bytes(Manifest.parse(place, manifest.encode(), ""))) == json.loads(manifest)
    derived = Summary().updated([Manifest.parse(place, manifest.encode(), "")], "https://example.org/whl")
    assert json.loads(bytes(derived)) == json.loads(summary)
    assert Summary.parse(summary.encode(), "") == derived


def test_a_rerun_restores_lost_pages_and_files(index):
    path = wheel("1")
    index.publish(path, wheel("2.dev1+xpu"))
    before = index.contents()
    for key in before:
        if not key.endswith("manifest.json") and "xpu/p/p-" not in key:
            (index.folder / key).unlink()
    index.publish(path)
    assert index.contents() == before


def test_newest_nightlies_from_the_store_and_from_its_public_url(any_index):
    assert newest_nightlies(any_index.url, "p") == {}
    days = [datetime(2030, 1, day, tzinfo=timezone.utc) for day in (1, 2, 3)]
    batches = (["2.dev9+cpu", "2.dev9+xpu"], ["2.dev10+cpu"], ["2.dev8+cpu", "1+cu130"])
    for day, versions in zip(days, batches, strict=True):
        publish(any_index.site(), [wheel(version) for version in versions], PublishOptions(now=day))
    expected = {"cpu": ("2.dev10+cpu", days[1]), "xpu": ("2.dev9+xpu", days[0])}
    assert newest_nightlies(any_index.destination, "P", any_index.pages) == expected
    assert newest_nightlies(any_index.url, "p") == expected
    assert newest_nightlies(any_index.url, "q") == {}
