import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade_services.errors import Corrupt
from stockade_services.keys import FileRootKey, new_key, seal, unseal
from stockade_services.keys.root import KeyRefused

KEY = bytes(range(32))
contexts = st.lists(st.text(max_size=4), max_size=3)


@given(st.binary(max_size=200), contexts, contexts)
def test_sealed_data_opens_only_in_its_own_context(data, context, other):
    sealed = seal(KEY, data, *context)
    assert unseal(KEY, sealed, *context) == data
    if other != context:
        with pytest.raises(Corrupt):
            unseal(KEY, sealed, *other)


def test_every_change_to_sealed_data_is_seen():
    sealed = seal(KEY, b"secret", "ab", "c")
    assert sealed != seal(KEY, b"secret", "ab", "c")
    flipped = [sealed[:n] + bytes([sealed[n] ^ 1]) + sealed[n + 1 :] for n in range(len(sealed))]
    for changed in [*flipped, *(sealed[:n] for n in range(len(sealed))), sealed + b"\0"]:
        with pytest.raises(Corrupt):
            unseal(KEY, changed, "ab", "c")
    with pytest.raises(Corrupt):
        unseal(KEY, sealed, "a", "bc")


def test_an_old_root_key_unwraps_until_it_is_retired(tmp_path):
    root, key = FileRootKey(tmp_path / "root.key"), new_key()
    wrapped, old_id = root.wrap(key, "org_a"), root.key_id
    assert (tmp_path / "root.key").stat().st_mode & 0o777 == 0o600
    with pytest.raises(Corrupt):
        root.unwrap(wrapped, "org_b")

    root.rotate()
    root.retire({old_id})
    assert root.key_id != old_id and root.unwrap(wrapped, "org_a") == key
    root.retire(set())
    with pytest.raises(KeyRefused, match=old_id):
        root.unwrap(wrapped, "org_a")


@pytest.mark.parametrize(
    ("content", "mode", "words"),
    [
        (b"", 0o600, "not a root key file"),
        (b'{"version":1,"keys":[]}', 0o600, "not a root"),
        (None, 0o644, "chmod"),
    ],
)
def test_a_damaged_or_exposed_root_key_file_is_refused_and_not_replaced(tmp_path, content, mode, words):
    path = tmp_path / "root.key"
    FileRootKey(path).rotate()
    content = path.read_bytes() if content is None else content
    path.write_bytes(content)
    path.chmod(mode)
    with pytest.raises(KeyRefused, match=words):
        FileRootKey(path).wrap(KEY, "org_a")
    assert path.read_bytes() == content
