import pytest

from tests.harness.snapshotd import s3_environment


@pytest.fixture(scope="package")
def on_directory(run_snapshotd):
    with run_snapshotd() as daemon:
        yield daemon


@pytest.fixture(scope="package")
def on_s3(run_snapshotd, s3):
    bucket = s3.bucket(versioned=True)
    with run_snapshotd(s3_environment(s3, bucket)) as daemon:
        daemon.bucket = bucket
        yield daemon


@pytest.fixture(params=["on_directory", "on_s3"])
def snapshotd(request):
    return request.getfixturevalue(request.param)
