import pytest

from manywheel.release import assets
from tests.release.index.hosted import wheel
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
