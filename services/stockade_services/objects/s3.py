"""Objects in an S3 bucket."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from stockade_services.aws import AwsAccess, aws_client
from stockade_services.errors import AlreadyExists, DiskFull, NotFound, Unavailable
from stockade_services.objects.store import StoredObject, StoredVersion, check_key, check_prefix

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_BODY_ATTEMPTS = 3
_VERSIONS_AT_ONCE = 100


class S3Store:
    kind = "s3"

    def __init__(self, bucket: str, prefix: str, access: AwsAccess) -> None:
        self._client: S3Client = aws_client("s3", access)
        self._bucket = bucket
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.location = f"s3://{bucket}/{self._prefix}".rstrip("/")

    def put(
        self, key: str, data: bytes, *, overwrite: bool = True, retain_until: datetime | None = None
    ) -> None:
        check_key(key)
        options: dict[str, Any] = {} if overwrite else {"IfNoneMatch": "*"}
        if retain_until is not None:
            options |= {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": retain_until}
        # S3 demands a checksum for a locked object, and with one it refuses any that was damaged on the way.
        digest = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        with self._translated(key):
            self._client.put_object(
                Bucket=self._bucket, Key=self._prefix + key, Body=data, ContentMD5=digest, **options
            )

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        check_key(key)
        options: dict[str, Any] = {}
        if offset or length is not None:
            options["Range"] = f"bytes={offset}-{'' if length is None else offset + max(length, 1) - 1}"
        with self._translated(key):
            attempts = _BODY_ATTEMPTS
            while True:
                try:
                    response = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **options)
                except ClientError as error:
                    if _code(error) == "InvalidRange":
                        return b""
                    raise
                # boto3's retries end with the headers, and it lets urllib3's TLS errors through.
                try:
                    return response["Body"].read()[:length]
                except (BotoCoreError, HTTPError):
                    if not (attempts := attempts - 1):
                        raise

    def scan(self, prefix: str = "") -> Iterator[StoredObject]:
        check_prefix(prefix)
        with self._translated(prefix):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for item in page.get("Contents", []):
                    yield StoredObject(item["Key"].removeprefix(self._prefix), item["Size"])

    def versions(self, prefix: str) -> Iterator[StoredVersion]:
        check_prefix(prefix)
        under, skip = self._prefix + prefix, len(self._prefix)
        with self._translated(prefix):
            with _if_implemented():
                pages = self._client.get_paginator("list_object_versions")
                for page in pages.paginate(Bucket=self._bucket, Prefix=under):
                    for item in page.get("Versions", []):
                        key, at = item["Key"][skip:], item["LastModified"]
                        yield StoredVersion(key, item["VersionId"], at, item["IsLatest"])
                return
            for listed in self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=under
            ):
                for found in listed.get("Contents", []):
                    yield StoredVersion(found["Key"][skip:], None, found["LastModified"], current=True)

    def get_version(self, version: StoredVersion, length: int) -> tuple[bytes, datetime | None]:
        where: dict[str, Any] = {"Bucket": self._bucket, "Key": self._prefix + version.key}
        with self._translated(version.key):
            # Naming a version takes a permission of its own, which a current one can do without.
            answer = self._client.get_object(**where) if version.current else None
            if not answer or answer.get("VersionId", version.id) != version.id:
                answer = self._client.get_object(**where, VersionId=str(version.id))
            with closing(answer["Body"]) as body:
                locked = answer.get("ObjectLockMode") == "COMPLIANCE"
                return body.read(length), answer["ObjectLockRetainUntilDate"] if locked else None

    def remnants(self, prefix: str) -> int:
        with self._translated(prefix):
            return len(self._versions(prefix)) + len(self._uploads(prefix))

    def purge(self, prefix: str) -> int:
        with self._translated(prefix):
            versions, uploads = self._versions(prefix), self._uploads(prefix)
            for key, version in versions:
                which: dict[str, Any] = {"VersionId": version} if version else {}
                self._client.delete_object(Bucket=self._bucket, Key=key, **which)
            for key, upload in uploads:
                self._client.abort_multipart_upload(Bucket=self._bucket, Key=key, UploadId=upload)
        return len(versions) + len(uploads)

    def drop_old_versions(self, key: str) -> None:
        check_key(key)
        name = self._prefix + key
        with self._translated(key), _if_implemented():
            page = self._client.list_object_versions(
                Bucket=self._bucket, Prefix=name, MaxKeys=_VERSIONS_AT_ONCE
            )
            for item in page.get("Versions", []):
                if item["Key"] == name and not item["IsLatest"]:
                    self._client.delete_object(Bucket=self._bucket, Key=name, VersionId=item["VersionId"])

    def can_lock(self) -> bool:
        with self._translated(""):
            try:
                answer = self._client.get_object_lock_configuration(Bucket=self._bucket)
            except ClientError as error:
                if _code(error) in ("ObjectLockConfigurationNotFoundError", "NotImplemented"):
                    return False
                raise
        return answer["ObjectLockConfiguration"].get("ObjectLockEnabled") == "Enabled"

    def _versions(self, prefix: str) -> list[tuple[str, str | None]]:
        """A store that has no versions, such as R2, gives its objects without any."""
        check_prefix(prefix)
        found: list[tuple[str, str | None]] = []
        pages = self._client.get_paginator("list_object_versions")
        with _if_implemented():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                found += [(item["Key"], item["VersionId"]) for item in page.get("Versions", [])]
                found += [(item["Key"], item["VersionId"]) for item in page.get("DeleteMarkers", [])]
            return found
        return [(self._prefix + stored.key, None) for stored in self.scan(prefix)]

    def _uploads(self, prefix: str) -> list[tuple[str, str]]:
        pages = self._client.get_paginator("list_multipart_uploads")
        with _if_implemented():
            return [
                (item["Key"], item["UploadId"])
                for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix)
                for item in page.get("Uploads", [])
            ]
        return []

    @contextmanager
    def _translated(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = _code(error)
            if code == "NoSuchKey":
                raise NotFound(f"There is no object {key} in {self.location}.") from None
            if code == "PreconditionFailed":
                raise AlreadyExists(f"The object {key} exists already in {self.location}.") from None
            if _status(error) == 507:
                raise DiskFull(f"The object store {self.location} is full.") from error
            raise Unavailable(f"The object store {self.location} refused: {error}") from error
        except (BotoCoreError, HTTPError) as error:
            raise Unavailable(
                f"The object store {self.location} cannot be reached ({type(error).__name__}). Retry later."
            ) from error


@contextmanager
def _if_implemented() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if _status(error) != 501 and _code(error) != "NotImplemented":
            raise


def _status(error: ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
