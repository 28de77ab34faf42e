import csv
from datetime import datetime, timedelta, timezone

import pytest

from manywheel.release.index.manifest import JSON_PAGE, InstallSources, Place
from manywheel.release.index.summary import NewestVersion, Summary
from tests.support.in_process import call, call_json, codes
from tests.support.mock_server import MockServer, Reply

CONFIG = "project: saxpy\npython: 3.12\ntargets: [{accelerator: cpu}, {accelerator: cuda, version: 13.0}]\n"


@pytest.fixture(autouse=True)
def passing(actions):
    actions.add_run({"build": "P"})


def summary(**days_old):
    def newest(days):
        uploaded = datetime.now(timezone.utc) - timedelta(days=days)
        return NewestVersion("1.0.dev1", f"{uploaded:%Y-%m-%dT%H:%M:%SZ}", (), (), InstallSources())

    places = {
        Place(channel="nightly", variant=name, project="saxpy"): newest(age) for name, age in days_old.items()
    }
    return bytes(Summary("", places))


def set_up(folder, content, publish="{to: site}"):
    for name, data in {
        f"site/{JSON_PAGE}": content,
        "ci/manywheel.yml": f"{CONFIG}publish: {publish}".encode(),
    }.items():
        (folder / name).parent.mkdir()
        (folder / name).write_bytes(data)


def states(document):
    return {variant["name"]: variant["state"] for variant in document["variants"]}


def test_old_nightlies_are_stale_unless_the_matrix_has_dropped_them(tmp_path):
    set_up(tmp_path, summary(cpu=2.9, cu130=3.1, cu118=200))
    assert states(call_json("status", expect=1)) == {"cu130": "stale", "cpu": "fresh", "cu118": "retired"}
    assert "0 of 3 variants stale" in call("status", "--stale-after", "3.5").stdout
    rows = list(csv.DictReader(call("status", "--format", "csv", expect=1).stdout.splitlines()))
    assert [rows[1][key] for key in ("kind", "name", "version", "age_days")] == [
        "variant",
        "cu130",
        "1.0.dev1",
        "3.1",
    ]


def test_an_expected_variant_with_no_nightly_is_stale(tmp_path):
    set_up(tmp_path, summary(cpu=0))
    assert ["cu130", "stale", "none"] in [
        line.split() for line in call("status", expect=1).stdout.splitlines()
    ]


def test_with_no_config_every_variant_counts_and_an_empty_index_is_a_fault(tmp_path):
    (tmp_path / JSON_PAGE).write_bytes(summary(cu118=200))
    assert states(call_json("status", "--index", ".", "--project", "Saxpy", expect=1)) == {"cu118": "stale"}
    assert codes(call_json("status", "--index", ".", "--project", "other", expect=1)) == ["no-nightlies"]


def test_the_public_url_comes_first_and_its_failure_does_not_hide_the_jobs(tmp_path):
    with MockServer() as site:
        site.route("GET", f"/{JSON_PAGE}", lambda _: summary(cpu=0, cu130=0))
        set_up(tmp_path, summary(), f"{{to: site, url: '{site.url}'}}")
        call("status")
        site.fail("GET", ".*", Reply(403))
        document = call_json("status", expect=1)
    assert (codes(document), document["variants"], len(document["jobs"])) == (["http-failed"], None, 1)
    assert [request.headers["Authorization"] for request in site.requests] == [None, None]


def test_an_address_with_no_nightlies_is_named(tmp_path):
    set_up(tmp_path, summary(cpu=0, cu130=0))
    (finding,) = call_json("status", "--index", "stie", expect=1)["findings"]
    assert (finding["code"], finding["file"]) == ("no-nightlies", "stie")


def test_another_spelling_of_the_project_still_expects_the_matrixs_variants(tmp_path):
    set_up(tmp_path, summary(cpu=0))
    assert states(call_json("status", "--project", "SAXPY", expect=1))["cu130"] == "stale"


@pytest.mark.parametrize(
    ("content", "code"),
    [(b'{"meta": {}, "projects": []}', "index-damaged"), (b'{"format_version": 99}', "index-too-new")],
)
def test_an_unreadable_summary_does_not_hide_the_jobs(tmp_path, content, code):
    set_up(tmp_path, content)
    document = call_json("status", expect=1)
    assert (codes(document), len(document["jobs"])) == ([code], 1)
    assert document["findings"][0]["fix"].startswith("check that --index names the index's root")


def test_a_failure_at_github_does_not_hide_the_variants(tmp_path):
    set_up(tmp_path, summary(cpu=0, cu130=0))
    done = call("status", "--workflow", "wheels", expect=1)
    assert "no run was read" in done.stdout and "0 of 2 variants stale" in done.stdout
    assert "check --repo and --workflow" in done.stderr


def test_pages_names_the_checkout_of_a_github_index(tmp_path):
    set_up(tmp_path, summary(cpu=0, cu130=0), "{to: 'github://acme/saxpy'}")
    assert states(call_json("status", "--pages", "site")) == {"cpu": "fresh", "cu130": "fresh"}
