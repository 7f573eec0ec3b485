import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stockade.text import decode_text, encoding_of, exact_text

WESTERN = [
    "FROM base\nRUN echo café\n",
    "# für Müller\r\nexample.org\r\n",
    "WORD='naïve – “x”'\r\nPRICE=5 €\r\n",
    "Question;Answer\r\nWho’s in charge?;José\r\n",
    "PRICE=£5 net\n",
    "x = 1\n" * 50_000 + "# café\n",
]
OTHER = ["echo 日本語のテキスト\n", "echo Привет, всё в порядке\n", "echo ok 👍\n"]


def short(value):
    return ascii(value[:16])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", WESTERN, ids=short)
def test_a_file_reads_the_same_however_it_was_saved(text, encoding):
    assert decode_text(text.encode(encoding)) == text
    assert encoding_of(text.encode(encoding)) == encoding


@pytest.mark.parametrize("stray", [b"\xff", b"\x92", b"\xe9", b"\x81"])
@pytest.mark.parametrize("text", ["café\n", *WESTERN, *OTHER], ids=short)
def test_one_stray_byte_spoils_nothing_else(text, stray):
    assert decode_text(text.encode() + b"# it" + stray + b"s\n").startswith(text + "# it")


@settings(derandomize=True)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf_8_is_never_changed(text):
    for each in (text, f"sed s/Ã©/é/ {text}"):
        assert decode_text(each.encode()) == exact_text(each.encode()) == each


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_in_unicode_is_exact(encoding):
    assert exact_text("pÃ©ss wörd".encode(encoding)) == "pÃ©ss wörd"


@pytest.mark.parametrize("data", ["pässword".encode("cp1252"), "pä".encode() + b"\xff", b"\xff\xfea"])
def test_a_secret_in_anything_else_is_refused(data):
    with pytest.raises(ValueError):
        exact_text(data)
