"""Decoding: UTF-8, UTF-16 with a byte-order mark, or the encoding that the user names."""

import gzip
import os
import threading
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from betasets import read_table
from betasets.io import TableError, TableWarning
from betasets.readers.dispatch import open_table
from betasets.readers.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::betasets.io.TableWarning")

LEGACY_LABELS = {
    "cp1252": ["Zürich €", "Besançon"],
    "cp1250": ["Łódź", "Gdańsk"],
    "cp1251": ["Москва", "Казань"],
    "shift_jis": ["東京", "さっぽろ"],
}


def encode_table(labels, encoding, ascii_row_count=0, name="a.csv"):
    text = (
        "x\ty\r\n" + "a\t1\r\n" * ascii_row_count + "".join(f"{label}\t2\r\n" for label in labels)
    )
    # Python's utf-16 codec writes the byte-order mark itself.
    content = (("\ufeff" if encoding == "utf-16-be" else "") + text).encode(encoding)
    return gzip.compress(content) if name.endswith("gz") else content


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("ascii_row_count", [0, 40_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_unicode_needs_no_option(read_content, recwarn, encoding, ascii_row_count, name):
    labels = [label for pair in LEGACY_LABELS.values() for label in pair]
    table = read_content(encode_table(labels, encoding, ascii_row_count, name), name)
    assert table[ascii_row_count:].to_dict("list") == {"x": labels, "y": [2] * len(labels)}
    assert not recwarn


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("ascii_row_count", [0, 40_000])
@pytest.mark.parametrize("encoding", LEGACY_LABELS)
def test_legacy_encoding_requires_option(read_content, encoding, ascii_row_count, name):
    content = encode_table(LEGACY_LABELS[encoding], encoding, ascii_row_count, name)
    with pytest.raises(TableError, match=r"not valid UTF-8.*encoding='cp1252'"):
        read_content(content, name)
    assert (
        read_content(content, name, encoding=encoding)["x"].tolist()[-2:] == LEGACY_LABELS[encoding]
    )


@pytest.mark.parametrize("encoding", ["ascii", "no-such-codec"])
def test_wrong_encoding_is_named_in_error(read_content, encoding):
    with pytest.raises(TableError, match=f"not valid {encoding} text"):
        read_content("x,y\nŁódź,1\n", encoding=encoding)


@pytest.mark.parametrize("encoding", [None, "utf-8", "UTF8"])
def test_utf8_bom_before_quoted_name_is_skipped(read_content, encoding):
    assert list(read_content('\ufeff"x","y"\n1,a\n', encoding=encoding)) == ["x", "y"]


def test_utf16_is_read_from_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    writer = threading.Thread(target=pipe.write_bytes, args=[encode_table(["Łódź"], "utf-16")])
    writer.start()
    assert read_table(pipe)["x"].tolist() == ["Łódź"]
    writer.join()


@pytest.mark.parametrize("training_encoding", LEGACY_LABELS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", None])
def test_training_encoding_applies_only_to_non_unicode(
    tmp_path, recwarn, encoding, training_encoding
):
    labels, path = LEGACY_LABELS[training_encoding], tmp_path / "a.csv"
    path.write_bytes(encode_table(labels, encoding or training_encoding, ascii_row_count=40_000))
    with open_table(path, ReadOptions(), training_encoding=training_encoding) as source:
        assert source.read_columns(["x"]).columns["x"][-2:].to_pylist() == labels
    assert [warning.category for warning in recwarn] == ([] if encoding else [TableWarning])


@given(st.text(st.characters(min_codepoint=0xA1, categories=["L", "S", "P"]), min_size=1))
def test_utf8_round_trips(tmp_path_factory, word):
    path = tmp_path_factory.getbasetemp() / "words.csv"
    path.write_text(f"x,y\na{word},1\n", encoding="utf-8")
    assert read_table(path, target="x")["x"][0] == unicodedata.normalize("NFC", f"a{word}")


def test_long_utf8_file_keeps_multibyte_characters(read_content):
    for start in ("", "a", "aa"):
        assert (
            read_content(f"x{start},y\n" + "漢字漢字漢字,1\n" * 9000).iloc[-1, 0] == "漢字漢字漢字"
        )
