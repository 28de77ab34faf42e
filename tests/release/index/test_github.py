import json
import shutil

import pytest

from manywheel.release import assets
from tests.release.index.hosted import sdist, wheel, windows_wheel
from tests.support.github_releases import TOKEN

UPLOAD = "POST .*/uploads"


@pytest.fixture
def index(new_index, waits):
    return new_index("github")


def test_each_candidate_has_a_release_that_starts_no_build_and_is_never_the_latest(index):
    index.publish(wheel("1+cu130", build="2"), wheel("1", build="2"), wheel("2.dev1+cpu"))
    index.publish(wheel("1", build="2", content="other"), "--variant", "xpu")
    index.release("promote", "1")
    assert {r["tag_name"]: (r["prerelease"], r["make_latest"]) for r in index.github.releases.values()} == {
        "wheels-nightly-2.dev1": (True, "false"),
        "wheels-test-1-2": (True, "false"),
        "wheels-test-1-2-xpu": (True, "false"),
        "wheels-release-1-2": (False, "false"),
        "wheels-release-1-2-xpu": (False, "false"),
    }
    assert len(index.crawl()) == 7
    assert not [*index.pages.rglob("*.whl*"), *index.pages.glob("*/**/index.json")]


@pytest.mark.parametrize(
    ("pattern", "status", "effect"),
    [
        (UPLOAD, 502, "starter"),
        (UPLOAD, 500, "none"),
        (UPLOAD, 408, "none"),
        (UPLOAD, None, "full"),
        ("POST .*/releases$", 502, "full"),
        ("GET .*/tags/", 503, "none"),
    ],
)
def test_a_passing_failure_is_got_over(index, waits, pattern, status, effect):
    path = wheel("1+cpu")
    index.github.fail(pattern, status, effect=effect)
    index.publish(path)
    assert len(waits) == 1 and len(index.crawl()) == 1
    assert index.github.names() == [path.name, f"{path.name}.metadata"]


def test_rate_limits_are_waited_out(index, waits):
    index.github.fail(UPLOAD, 403, message="secondary rate limit", headers={"Retry-After": "7"})
    index.github.fail(UPLOAD, 403, message="You have exceeded a secondary rate limit")
    done = index.publish(wheel("1"))
    assert waits == [7, 120] and "trying again in 7 s" in done.stderr
    assert len(index.crawl()) == 1


def test_a_lasting_failure_lists_nothing_and_a_rerun_finishes(index, waits):
    path = wheel("1")
    index.github.fail(UPLOAD, 502, effect="starter", times=5)
    assert index.publish(path, expect=1).errors == ["http-failed"]
    assert len(waits) == 4 and not index.pages.exists()
    index.publish(path)
    assert len(index.crawl()) == 1


def test_a_server_that_reports_no_digest_is_asked_for_the_bytes(index):
    index.github.reports_digests = False
    path = wheel("1")
    index.publish(path)
    assert index.publish(path).actions == ["keep"]
    next(iter(index.github.assets.values()))["content"] = b"other"
    assert index.publish(path, expect=1).errors == ["name-taken"]


def test_an_asset_that_is_renamed_is_taken_down_again(index):
    index.github.kept_in_names = r"\w.-"
    assert index.publish(wheel("1+cpu"), expect=1).errors == ["renamed-by-host"]
    assert index.contents() == {}


def test_the_hosts_limits_are_checked_before_uploading(index, monkeypatch):
    index.publish(wheel("1+cpu"), wheel("1+xpu"))
    before = index.contents()
    monkeypatch.setattr(assets, "MAX_ASSETS", 5)
    assert index.publish(wheel("1+cu130"), wheel("1!1"), expect=1).errors == [
        "renamed-by-host",
        "over-host-limit",
    ]
    monkeypatch.setattr(assets, "ASSET_SIZE_LIMIT", 100)
    assert index.publish(wheel("2"), expect=1).errors == ["over-host-limit"]
    assert index.contents() == before


def test_prune_removes_releases_and_tags_that_it_emptied_even_after_a_failure(index):
    index.publish(*(wheel(f"1.dev{number}+{variant}") for number in range(5) for variant in ("cpu", "xpu")))
    index.release("prune", "--keep-count", "1")
    index.github.fail(r"DELETE .*/releases/\d+$", 403)
    index.release("prune", "--keep-count", "1", expect=1)
    index.release("prune", "--keep-count", "1")
    assert index.github.tags.keys() == {release["tag_name"] for release in index.github.releases.values()}
    assert index.github.tags.keys() == {"wheels-nightly-1.dev4"} and len(index.crawl()) == 2


def test_a_token_is_not_shown_even_if_the_server_repeats_it(index, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", f"{TOKEN}-expired")
    done = index.publish(wheel("1"), expect=1)
    assert "Bad credentials: Bearer ****" in done.stderr and TOKEN not in done.stdout + done.stderr


@pytest.mark.parametrize("status", [200, 202])
@pytest.mark.parametrize(
    "pattern", ["GET .*/tags/", "GET .*/releases$", "POST .*/releases$", "/git/commits", UPLOAD]
)
def test_a_success_that_has_only_a_message_is_a_failure(index, pattern, status):
    index.github.fail(pattern, status, message="Come back later")
    done = index.publish(wheel("1"), expect=1)
    assert done.errors == ["http-failed"] and "Come back later" in done.stderr


@pytest.mark.parametrize("in_ci", [True, False])
def test_the_limit_on_writes_in_an_hour_is_waited_out_in_ci(index, waits, monkeypatch, in_ci):
    monkeypatch.setenv("CI", "true" * in_ci)
    index.github.fail(UPLOAD, 403, message="You have exceeded a secondary rate limit", times=6)
    index.publish(wheel("1"), expect=0 if in_ci else 1)
    assert (sum(waits) > 3600) is in_ci


def test_the_tags_are_on_a_commit_that_no_history_reaches(index):
    index.publish(wheel("1.dev1"), wheel("1", build="1"))
    (commit,) = set(index.github.tags.values())
    assert index.github.commits[commit]["parents"] == []


def test_lost_manifests_stop_a_publish_and_are_rebuilt_from_the_assets(index):
    torch = "Requires-Dist: torch==2.14.*\n"
    index.publish(wheel("1+cu130.torch2.14", build="2", metadata=torch), sdist("1"), windows_wheel("1"))
    index.publish(wheel("1", build="2"), "--variant=xpu")
    index.release("promote", "1")
    index.publish(wheel("2.dev1+cpu"))

    def manifests():
        found = {
            key: json.loads(text) for key, text in index.contents().items() if key.endswith("manifest.json")
        }
        return {
            key: ([file | {"uploaded": ""} for file in m["files"]], m["needs"]) for key, m in found.items()
        }

    before = manifests()
    shutil.rmtree(index.pages)  # as a tool that deploys docs does
    assert index.publish(wheel("2.dev2+cpu"), expect=1).errors == ["manifests-lost"]
    index.release("rebuild")
    assert manifests() == before
    index.publish(wheel("2.dev2+cpu"))
    assert len(index.crawl()) == 10


def test_an_immutable_release_is_named_as_the_cause(index):
    index.github.releases_are_immutable = True
    assert index.publish(wheel("1"), expect=1).errors == ["immutable-release"]


def test_immutable_releases_never_use_up_the_only_tag_of_a_release(index):
    index.github.releases_are_immutable = True
    assert index.publish(wheel("1"), "--channel=release", expect=1).errors == ["immutable-release"]
    assert not index.github.releases and not index.github.tags
    index.github.releases_are_immutable = False
    index.publish(wheel("1"), "--channel=release")
    assert list(index.github.tags) == ["wheels-release-1"]
