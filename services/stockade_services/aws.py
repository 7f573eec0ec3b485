"""Clients for S3 and KMS, or for services that speak their protocols."""

import os
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from stockade_services.errors import InvalidArgument
from stockade_services.tls import is_loopback


def _region_of_environment() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


class AwsAccess(BaseModel):
    """Where a service is and how to sign in to it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    endpoint: str = ""
    """Empty for AWS's own."""
    region: str = Field(default_factory=_region_of_environment)
    access_key_id: str = ""
    secret_access_key: str = Field(default="", repr=False)
    ambient_credentials: bool = False
    """Lets boto3 look for credentials itself, which may ask the cloud's metadata service."""
    ca_file: str = ""
    allow_plaintext: bool = False
    """Permits an `http://` endpoint that is not on loopback."""


def aws_client(service: Literal["s3", "kms"], access: AwsAccess) -> Any:
    """Make a thread-safe boto3 client whose calls all end in bounded time."""
    if not (access.ambient_credentials or (access.access_key_id and access.secret_access_key)):
        raise InvalidArgument(
            f"No credentials are configured for {service.upper()}. "
            "Set access_key_id and secret_access_key, or ambient_credentials = true."
        )
    endpoint = urlsplit(access.endpoint)
    if endpoint.scheme == "http" and not (access.allow_plaintext or is_loopback(endpoint.hostname or "")):
        raise InvalidArgument(
            f"The {service.upper()} endpoint {endpoint.hostname} would be reached without TLS. "
            "Use https://, or set allow_plaintext = true."
        )
    # Importing boto3 takes longer than the rest of a daemon's start, and most installs never need it.
    import boto3
    from botocore.config import Config
    from botocore.credentials import CredentialResolver
    from botocore.session import Session

    from stockade_services.aws_credentials import AmbientCredentials

    session = Session()
    session.register_component("credential_provider", CredentialResolver([AmbientCredentials(access.region)]))

    config = Config(
        connect_timeout=3,
        read_timeout=20,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=32,
        s3={"addressing_style": "path" if access.endpoint else "auto"},
        # Many S3 servers reject the trailing checksums that boto3 would otherwise add to every upload.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session(botocore_session=session).client(
        service,
        endpoint_url=access.endpoint or None,
        region_name=access.region,
        aws_access_key_id=access.access_key_id or None,
        aws_secret_access_key=access.secret_access_key or None,
        verify=access.ca_file or None,
        config=config,
    )
