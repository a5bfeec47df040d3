from pathlib import Path

import pytest

import zoo

TEXTS = ["", "½", "25°C", "€5\n", "# coding: cp437\né", "path;class\r\n" * 999 + "Größe.png;café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_every_promised_encoding_reads_alike_however_odd_the_text(encoding):
    for text in TEXTS + ["猫", "→,→", "🐱"] * (encoding != "cp1252"):
        Path("table.csv").write_bytes(text.encode(encoding))
        assert zoo.read_text("table.csv") == text


def test_bytes_of_none_of_them_are_refused():
    Path("table.csv").write_bytes("path,class\na.png,「猫」".encode("shift_jis"))
    with pytest.raises(zoo.ZooError, match="Save it as UTF-8"):
        zoo.read_text("table.csv")
