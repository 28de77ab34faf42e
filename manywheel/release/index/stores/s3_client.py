"""Calling S3: settings, retries, and errors that name the cause and hold no credential."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config

from manywheel import web
from manywheel.errors import FaultError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

ATTEMPTS = 5
_Result = TypeVar("_Result")
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN")
_CUT_SHORT = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)
_FIXES = {
    403: "check the credentials: they need s3:GetObject, s3:PutObject, s3:ListBucket, "
    "s3:AbortMultipartUpload and, to prune, s3:DeleteObject",
    404: "check the bucket's name, and create it if it is new",
    501: "the store must support conditional writes (If-Match and If-None-Match)",
}


def connect() -> S3Client:
    """boto3 finds the credentials, the region and AWS_ENDPOINT_URL, and backs off when S3 asks it to."""
    config = Config(
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        # Many compatible stores lack the newer checksums. Every upload carries Content-MD5 instead.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.session.Session().client("s3", config=config)


def content_md5(content: bytes) -> str:
    return base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()


def status_of(problem: exceptions.ClientError) -> int:
    return problem.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def is_missing(problem: exceptions.ClientError) -> bool:
    return status_of(problem) == 404 and problem.response.get("Error", {}).get("Code") != "NoSuchBucket"


def lost_race(problem: exceptions.ClientError) -> bool:
    """412: another write came first. 409: one is under way. 404: what was to be replaced is gone."""
    return status_of(problem) in (409, 412) or is_missing(problem)


def whole(transfer: Callable[[], _Result]) -> _Result:
    """boto3 repeats a request, but not a download that breaks off once it has begun."""
    for attempt in range(1, ATTEMPTS):
        with contextlib.suppress(*_CUT_SHORT):
            return transfer()
        time.sleep(web.back_off(attempt))
    return transfer()


@contextlib.contextmanager
def explained(where: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.ClientError, exceptions.BotoCoreError, ValueError) as problem:
        fix = _FIXES.get(status_of(problem), "") if isinstance(problem, exceptions.ClientError) else ""
        if isinstance(problem, exceptions.NoCredentialsError):
            fix = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile or a role"
        cause = re.sub(r"(?<=://)[^/\s]*@", "", str(problem))
        if "header" in cause.lower() and not isinstance(problem, exceptions.ClientError):
            cause = "a header is not valid: look for stray characters in the credentials"
        for secret in filter(None, (os.environ.get(name, "").strip() for name in _SECRET_VARIABLES)):
            cause = cause.replace(secret, "***")
        raise FaultError.of("s3-failed", cause, file=where, fix=fix) from None
