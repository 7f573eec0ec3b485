import pytest

from stockade_services.provenance import repository_of


@pytest.mark.parametrize(
    "url",
    [
        "forge.test/acme/stockade",
        "https://forge.test/Acme/Stockade.git",
        "https://user:p@ss@forge.test:8443/acme/stockade/",
        "git+ssh://git@forge.test:22/acme/stockade.git",
        "git@forge.test:acme/stockade.git",
    ],
)
def test_each_spelling_of_a_remote_names_one_repository_and_no_password(url):
    assert repository_of(url) == "forge.test/acme/stockade"


@pytest.mark.parametrize("url", ["", "/srv/git/acme/stockade", "../a/b/c", "file:///srv/a/b", "stockade"])
def test_a_path_names_none(url):
    assert repository_of(url) is None
