"""Assume an IAM role with GitHub's OIDC token, and do so again whenever the credentials near their end.

They last an hour by default, and a large release can take longer to upload.
"""

from __future__ import annotations

import os

import boto3
import botocore.session
from botocore.credentials import CredentialProvider, DeferredRefreshableCredentials

from manywheel.release.github import oidc_token
from manywheel.release.index.stores.base import Role


def session_as(role: Role) -> boto3.session.Session:
    """Return a session whose credentials are the role's, whatever other ones the machine has."""
    session = botocore.session.get_session()
    session.get_component("credential_provider").insert_before("env", _RoleProvider(role))
    return boto3.session.Session(botocore_session=session, region_name=role.region)


class _RoleProvider(CredentialProvider):
    METHOD = "github-oidc"

    def __init__(self, role: Role) -> None:
        self._role = role

    def load(self) -> DeferredRefreshableCredentials:
        return DeferredRefreshableCredentials(self._assume, self.METHOD)

    def _assume(self) -> dict[str, str]:
        sts = boto3.session.Session().client("sts", region_name=self._role.region)
        credentials = sts.assume_role_with_web_identity(
            RoleArn=self._role.arn,
            RoleSessionName=f"manywheel-{os.environ.get('GITHUB_RUN_ID', 'publish')}",
            WebIdentityToken=oidc_token("sts.amazonaws.com"),  # a new one, since each lasts only minutes
        )["Credentials"]
        return {
            "access_key": credentials["AccessKeyId"],
            "secret_key": credentials["SecretAccessKey"],
            "token": credentials["SessionToken"],
            "expiry_time": credentials["Expiration"].isoformat(),
        }
