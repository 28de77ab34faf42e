"""Folders, buckets and repositories that are full, private, used before, or slow to trust."""

import json
import os
import shlex
import stat
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from tests.release.index.hosted import command, sdist, wheel, write_config
from tests.support.mock_server import MockServer, Reply
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.toolchains import bwrap
from tests.support.tools import run

MANYWHEEL = f"{shlex.quote(sys.executable)} -m manywheel"


def on_a_small_disk(script, size=2_000_000):
    """Run a script with the folder `small` on a disk of its own. `fill` leaves no room there."""
    Path("small").mkdir()
    fill = "fill() { cat /dev/zero > small/filler 2>/dev/null || true; }"
    mounts = ["--dev-bind", "/", "/", "--size", size, "--tmpfs", Path("small").absolute()]
    return run(bwrap(), *mounts, "sh", "-ec", f"{fill}\n{script}")


def large(version, **options):
    return wheel(version, content=os.urandom(100_000).hex(), **options)


def test_prune_frees_a_full_disk(index):
    paths = [large(f"1.dev{day}+cpu.torch2.14", build="1") for day in range(1, 5)] + [sdist("1.dev1")]
    script = f"""{MANYWHEEL} publish {shlex.join(map(str, paths))} --to small --commit {"a" * 40}; fill
    {MANYWHEEL} release prune --to small --keep-count 1 --allow-empty
    rm small/filler; cp -r small {index.folder}"""
    on_a_small_disk(script)
    assert index.crawl() == [f"nightly/cpu.torch2.14/p/{paths[3].name}"]
    assert [key for key in index.contents() if key.endswith(".whl")] == index.crawl()


def test_a_download_to_a_full_disk_leaves_nothing_and_releases_nothing(index):
    index.publish(large("1"))
    promote = f"{MANYWHEEL} release promote 1 --to {index.folder} --variant cpu --download small"
    done = on_a_small_disk(f"! {promote}; ls -A small", size=50_000)
    assert "No space left" in done.stderr and done.stdout == "" and index.links("cpu/p/") == {}


def test_a_publish_to_a_full_disk_leaves_the_index_whole_and_a_rerun_finishes(index):
    files = shlex.join(map(str, [wheel("2+cpu.torch2.14", build="1"), sdist("2")]))
    publish = f"{MANYWHEEL} publish {files} --to small --commit {'a' * 40}"
    script = f"{MANYWHEEL} publish {wheel('1+cpu.torch2.13')} --to small; fill\n"
    # One more block is free in each round, so the disk fills up at each write in turn.
    script += f"""for round in $(seq 40); do
        truncate --size=-4096 small/filler; {publish} && break; cp -r small failed-$round
    done; rm small/filler; cp -r small {index.folder}"""
    on_a_small_disk(script)
    assert len(index.crawl()) == 2 and len(index.links("test/cpu.torch/p/")) == 2
    failed = list(Path().glob("failed-*"))
    assert len(failed) > 5
    for folder in failed:
        index.host.read = lambda key, folder=folder: (
            (folder / key).read_bytes() if (folder / key).is_file() else None
        )
        assert index.crawl() and not list(folder.rglob("*.draft"))


def test_a_strict_umask_hides_nothing_from_the_web_server(index):
    index.publish(wheel("1"), "--channel=release")
    before = os.umask(0o077)
    try:
        index.release("yank", "1")
        index.publish(wheel("2+cu130.torch2.14", build="1"), sdist("2"))
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in index.folder.rglob("[!.]*")}
    assert modes == {(True, 0o755), (False, 0o644)}


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_wheels_that_were_there_before_are_adopted_and_never_vanish(new_index, kind):
    index, old = new_index(kind), [wheel("1+cu130"), wheel("2+cu130"), sdist("1")]
    for path in old:
        index.site().store.replace(f"cu130/p/{path.name}", path.read_bytes(), None)
    index.site().store.replace("cu130/p/p-0-py3-none-any.whl", b"not a wheel", None)
    new = [wheel("3+cu130"), "--channel=release"]
    refusal = index.publish(*new, expect=1)
    assert refusal.errors == ["foreign-index"] and "release rebuild" in refusal.stderr
    before = index.contents()
    assert len(index.release("rebuild", "--dry-run").files) == 4 and index.contents() == before
    assert index.release("rebuild").codes[:2] == ["yanks-lost", "file-left-out"]
    index.publish(*new)
    assert list(index.links("cu130/p/")) == [old[0].name, old[2].name, old[1].name, new[0].name]
    assert index.release("rebuild").codes == ["nothing-to-rebuild"]


@pytest.mark.parametrize(
    ("label", "variant"), [("g{}", "cpu"), ("cu130.git{}", "cu130"), ("{}.d20261230", "cpu")]
)
def test_nightlies_with_a_commit_in_their_label_share_a_variant_and_are_pruned(index, label, variant):
    paths = [wheel(f"1.dev{day}+{label.format(f'{day}a2b3c4')}") for day in range(4)]
    for path in paths[:2]:  # where earlier releases put them
        index.publish(path, "--variant", path.name.split("-")[1].partition("+")[2])
    index.publish(*paths[2:])
    index.release("prune", "--keep-count=1")
    assert index.crawl() == [f"nightly/{variant}/p/{paths[-1].name}"]


def test_a_roles_credentials_are_renewed_before_they_expire(new_index, monkeypatch):
    index, tokens = new_index("s3"), []

    def assume(request):
        fields = parse_qs(request.body.decode())
        assert fields["RoleArn"] == ["arn:aws:iam::123456789012:role/upload"]
        tokens.extend(fields["WebIdentityToken"])
        # They seem to be 59 minutes old already.
        keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "SessionToken": ""}
        keys["Expiration"] = f"{datetime.now(timezone.utc) + timedelta(minutes=1):%Y-%m-%dT%H:%M:%SZ}"
        inner = "".join(f"<{key}>{value}</{key}>" for key, value in keys.items())
        outer = "AssumeRoleWithWebIdentityResult"
        result = f"<{outer}><Credentials>{inner}</Credentials></{outer}>"
        return Reply(200, f"<Response>{result}</Response>".encode())

    def identify(request):
        assert (request.query["audience"], request.headers["Authorization"]) == (
            "sts.amazonaws.com",
            "Bearer job",
        )
        return {"value": f"token-{len(tokens)}"}

    with MockServer() as server:
        server.route("POST", "/", assume)
        server.route("GET", "/oidc", identify)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.url)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "expired")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{server.url}/oidc?api-version=2")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "job")
        write_config(json.dumps({"publish": {"aws_role": "arn:aws:iam::123456789012:role/upload"}}))
        command("publish", wheel("1"), *index.flags)
    assert len(index.crawl()) == 1 and len(set(tokens)) == len(tokens) > 1
