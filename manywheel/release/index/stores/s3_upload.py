"""Creating one object from a file, in parts if it is large. It never replaces another."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError

from manywheel.cores import run_all
from manywheel.release.index.stores.base import require_unchanged
from manywheel.release.index.stores.s3_client import content_md5

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

PART_SIZE = 16 << 20
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 4


def create(
    client: S3Client, target: Mapping[str, Any], headers: Mapping[str, Any], source: Path, sha256: str
) -> None:
    if source.stat().st_size <= PART_SIZE:
        content = source.read_bytes()
        require_unchanged(source, hashlib.sha256(content).hexdigest(), sha256)
        client.put_object(**target, **headers, Body=content, ContentMD5=content_md5(content), IfNoneMatch="*")
        return
    upload = {**target, "UploadId": client.create_multipart_upload(**target, **headers)["UploadId"]}
    try:
        parts = _send_parts(client, upload, source, sha256)
        client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*")
    except BaseException:
        with contextlib.suppress(BotoCoreError, ClientError):  # parts are paid for until they are dropped
            client.abort_multipart_upload(**upload)
        raise


def _send_parts(
    client: S3Client, upload: Mapping[str, Any], source: Path, sha256: str
) -> list[CompletedPartTypeDef]:
    def send(part: tuple[int, bytes]) -> CompletedPartTypeDef:
        number, content = part
        answer = client.upload_part(
            **upload, PartNumber=number, Body=content, ContentMD5=content_md5(content)
        )
        return {"PartNumber": number, "ETag": answer["ETag"]}

    part_size = max(PART_SIZE, math.ceil(source.stat().st_size / _MOST_PARTS))
    digest = hashlib.sha256()
    sent: list[CompletedPartTypeDef] = []
    with source.open("rb") as file:
        while batch := [content for _ in range(_PARTS_AT_ONCE) if (content := file.read(part_size))]:
            for content in batch:
                digest.update(content)
            sent += run_all(send, list(enumerate(batch, start=len(sent) + 1)), _PARTS_AT_ONCE)
    require_unchanged(source, digest.hexdigest(), sha256)
    return sent
