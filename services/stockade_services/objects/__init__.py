"""Object storage: a directory or an S3 bucket behind one blocking, thread-safe interface."""

from pathlib import Path

from stockade_services.aws import AwsAccess
from stockade_services.errors import InvalidArgument
from stockade_services.objects.directory import DirectoryStore
from stockade_services.objects.store import ObjectStore, StoredObject

__all__ = ["AwsAccess", "DirectoryStore", "ObjectStore", "StoredObject", "open_store"]


def open_store(location: str | Path, s3: AwsAccess | None = None) -> ObjectStore:
    """Open `s3://bucket[/prefix]` or a directory's absolute path. The bucket must exist already."""
    text = str(location)
    if text.startswith("s3://"):
        from stockade_services.objects.s3 import S3Store  # Imports botocore.

        bucket, _, prefix = text.removeprefix("s3://").partition("/")
        return S3Store(bucket, prefix, s3 or AwsAccess())
    if not text.startswith("/"):
        raise InvalidArgument(
            f"The object store {text!r} is neither an absolute path nor s3://bucket/prefix."
        )
    return DirectoryStore(Path(text))
