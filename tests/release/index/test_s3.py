import io
import os
import sys

import pytest
from botocore.awsrequest import AWSResponse

from manywheel import http as web
from manywheel.errors import FaultError
from manywheel.release.index.publish import PublishOptions, publish
from manywheel.release.index.stores import s3 as s3_upload
from manywheel.wheel.metadata import file_sha256
from tests.release.index.hosted import command, wheel
from tests.support.s3 import SECRET_KEY


@pytest.fixture
def index(new_index, monkeypatch):
    monkeypatch.setattr(web, "back_off", lambda _: 0)
    return new_index("s3")


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_SIZE", 5 << 20)  # the least that S3 allows
    (tmp_path / "large.whl").write_bytes(os.urandom(21 << 20))
    return tmp_path / "large.whl"


class Raw(io.BytesIO):
    def stream(self):
        yield self.read()


def answer_once(store, operation, status, body=b"", headers=()):
    """Answer an operation once in place of the server. Return a list that collects its requests."""
    seen = []

    def intercept(request, **_):
        seen.append(request)
        return AWSResponse(request.url, status, dict(headers), Raw(body)) if len(seen) == 1 else None

    store.client.meta.events.register(f"before-send.s3.{operation}", intercept)
    return seen


def unfinished_uploads(server):
    return server.client.list_multipart_uploads(Bucket=server.bucket).get("Uploads", [])


def test_objects_carry_their_type_and_how_long_to_cache_them(index, s3_server):
    path = wheel("1")
    assert index.publish(path).codes == ["needs-website"]

    def headers(name):
        head = s3_server.client.head_object(Bucket=s3_server.bucket, Key=f"{index.prefix}test/cpu/p/{name}")
        return head["ContentType"], head["CacheControl"]

    assert headers("index.html") == ("text/html; charset=utf-8", "no-cache")
    assert headers("index.json") == ("application/vnd.pypi.simple.v1+json", "no-cache")
    assert headers(path.name) == ("application/octet-stream", "max-age=31536000, immutable")


def with_folder_keys(site):
    """Make SeaweedFS accept keys that end in a slash, as S3 does, by adding a suffix to them in requests."""

    def rename(params, **_):
        params.update({"Key": f"{params['Key']}SLASH"} if params.get("Key", "").endswith("/") else {})

    site.store.client.meta.events.register("before-parameter-build.s3", rename)
    return site


def test_another_tools_page_under_the_folders_own_key_is_not_overwritten(index):
    site = with_folder_keys(index.site())
    site.store.replace("test/cpu/p/", b'<a href="p-0-py3-none-any.whl">p-0-py3-none-any.whl</a>', None)
    with pytest.raises(FaultError, match="would drop the files"):
        publish(site, [wheel("1")], PublishOptions())


def test_every_write_has_a_condition_since_a_bucket_policy_may_demand_one(index):
    site, writes = with_folder_keys(index.site()), []
    site.store.client.meta.events.register(
        "provide-client-params.s3.PutObject", lambda params, **_: writes.append(params)
    )
    publish(site, [wheel("1")], PublishOptions())
    assert {len(params.keys() & {"IfMatch", "IfNoneMatch"}) for params in writes} == {1}


def test_a_store_that_allows_it_gets_each_page_under_the_folders_own_key(index):
    for version in ("1", "2"):
        site = with_folder_keys(index.site())
        publish(site, [wheel(version)], PublishOptions())
        assert site.remarks() == []
    contents = index.contents()
    for folder in ("", "test/cpu/", "test/cpu/p/"):
        assert contents[f"{folder}SLASH"] == contents[f"{folder}index.html"]


def test_a_store_that_ignores_conditions_is_called_unsafe(index):
    def drop_condition(params, **_):
        params.pop("IfNoneMatch", None)

    site = index.site()
    site.store.client.meta.events.register("provide-client-params.s3.PutObject", drop_condition)
    publish(site, [wheel("1")], PublishOptions())
    assert "unsafe-store" in [finding.code for finding in site.remarks()]


def test_a_large_file_goes_in_parts_and_a_conflict_starts_it_again(index, large, s3_server):
    store = index.site().store
    conflict = b"<Error><Code>ConditionalRequestConflict</Code></Error>"
    completions = answer_once(store, "CompleteMultipartUpload", 409, conflict)
    parts = answer_once(store, "UploadPart", 503, b"<Error><Code>SlowDown</Code></Error>")
    store.add("large.whl", large, file_sha256(large).hex())
    assert (len(completions), len(parts)) == (2, 1 + 2 * 5)
    assert index.contents() == {"large.whl": large.read_bytes()}
    assert store.sha256("large.whl") == file_sha256(large).hex()
    assert unfinished_uploads(s3_server) == []


def test_parts_never_replace_a_file_that_arrived_meanwhile(index, large, s3_server):
    store = index.site().store

    def rival(**_):
        s3_server.client.put_object(Bucket=s3_server.bucket, Key=f"{index.prefix}large.whl", Body=b"first")

    store.client.meta.events.register("before-send.s3.CompleteMultipartUpload", rival)
    with pytest.raises(FaultError, match="never replaced"):
        store.add("large.whl", large, file_sha256(large).hex())
    assert index.contents() == {"large.whl": b"first"}
    assert unfinished_uploads(s3_server) == []


def test_a_download_that_breaks_off_is_repeated(index):
    store = index.site().store
    store.replace("key", b"the whole of it", None)
    answer_once(store, "GetObject", 200, b"the", {"Content-Length": "15", "ETag": "x"})
    assert store.read("key").content == b"the whole of it"


def test_listings_are_followed_to_their_last_page(index):
    store = index.site().store
    store.client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    for name in "abcde":
        store.replace(f"{name}/key", b"content", None)
    assert store.folders("") == list("abcde")


def test_promote_hashes_the_bytes_and_does_not_trust_the_record(index, s3_server):
    path = wheel("1")
    index.publish(path)
    key, record = f"{index.prefix}test/cpu/p/{path.name}", {"sha256": file_sha256(path).hex()}
    s3_server.client.put_object(Bucket=s3_server.bucket, Key=key, Body=b"other", Metadata=record)
    assert index.release("promote", "1", expect=1).errors == ["candidate-damaged"]
    assert not [key for key in index.contents() if key.startswith("cpu/")]


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("AWS_SECRET_ACCESS_KEY", f"{SECRET_KEY}-wrong", "check the credentials"),
        ("AWS_SESSION_TOKEN", f"{SECRET_KEY}\nsecond line", "stray characters"),
        ("AWS_ENDPOINT_URL", "not a URL", "Invalid endpoint"),
    ],
)
def test_a_wrong_setting_is_explained_without_the_secret(index, monkeypatch, variable, value, said):
    monkeypatch.setenv(variable, value)
    monkeypatch.setattr("time.sleep", lambda _: None)
    done = index.publish(wheel("1"), expect=1)
    assert said in done.stderr and SECRET_KEY not in done.stdout + done.stderr


def test_a_missing_bucket_is_not_taken_for_an_empty_index(index):
    assert (
        "the bucket's name"
        in command("publish", wheel("1"), "--to", "s3://absent", "--dry-run", expect=1).stderr
    )


def test_without_boto3_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.exceptions", None)
    monkeypatch.delitem(sys.modules, "manywheel.release.index.stores.s3", raising=False)
    assert "pip install '.[s3]'" in command("publish", wheel("1"), "--to", "s3://bucket", expect=2).stderr
