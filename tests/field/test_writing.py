"""What the commands write, they spare and read back."""

import csv
import os
import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp
from zipfile import ZipFile

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from zoo import Adapter, load
from zoo.core.csv_text import PathCells, csv_line
from zoo.data.folders import list_images
from zoo.field.server.state_keeper import claimed_state

PIECES = [*"\r\n\"',; \t|=+-@\\#aé猫\u2028\udcff", "\r\n", ".png", r"\udcff", r"\u005c", "b/c"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
CLASSES = ["=1+1", "'=1", "-1", "it's", 'a "b", c; d']


def rows_of(table):
    with Path(table).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def fill(table, label):
    header, *rows = rows_of(table)
    with Path(table).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *([path, label, *rest] for path, _, *rest in rows)])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any name")
@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sets(NAMES.filter(lambda name: name[0] != "."), min_size=1, max_size=5),
    st.sampled_from(["t.csv", "images/t.csv", "out/t.csv"]),
    st.booleans(),
)
@example({"\udcff", r"\udcff", r"\u005cudcff"}, "out/t.csv", True)
@example({"a.png;\nb.png;\nc", " a", "a"}, "images/t.csv", False)
def test_any_names_are_read_back_after_a_move(names, place, keep_absolute):
    old, new = Path(mkdtemp(dir="."), "old").absolute(), Path(mkdtemp(dir="."), "new")
    expected = {f"images/{name}.png": CLASSES[n % 5] for n, name in enumerate(sorted(names))}
    for name in (*expected, place):
        (old / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).touch()
    cell = PathCells(old / place, keep_absolute=keep_absolute)
    rows = [["path", "class"], *([cell(str(old / name)), k] for name, k in expected.items())]
    (old / place).write_bytes(b"".join(map(csv_line, rows)))
    old.rename(new)

    cells = rows_of(new / place)
    assert len(cells) == len(rows) and not any(c[0] in "=+-@\t\r" for row in cells for c in row)
    listed = list_images(new / place)[1]
    classes = [listed.classes["class"][k] for k in listed.labels["class"]]
    annotated = list_images(new / "images", annotations=new / place)[1]
    for files, labels in ((listed.files, classes), (annotated.files, annotated.tags["label"])):
        assert dict(zip((os.path.relpath(f, new) for f in files), labels, strict=True)) == expected


def test_tables_of_images_in_a_zip_travel_with_it(zoo, own):
    Path("old").mkdir()
    with ZipFile("old/field.zip", "w") as archive:
        for number, image in enumerate(sorted(own.rings.glob("*/*"))[:8]):
            archive.write(image, f"=day\n1/{number}.png")
    assert zoo("predict", own.model, "old/field.zip", "--out", "old/p.csv").status == 0
    assert zoo("label", own.model, "old/field.zip", "--budget", 4, "--out", "old/l.csv").status == 0
    fill("old/l.csv", "Ring")
    Path("old").rename("new")
    assert zoo("predict", own.model, "new/p.csv", "--out", "new/again.csv").status == 0
    assert rows_of("new/again.csv") == rows_of("new/p.csv")
    assert "100.0%" in zoo("evaluate", own.model, "new/l.csv").out
    annotated = list_images("new/field.zip", annotations=Path("new/l.csv"))[1]
    assert list(annotated.tags["label"]).count("Ring") == 4


def test_a_table_with_absolute_paths_follows_a_copy_or_a_move(own):
    image = next(Path(shutil.copytree(own.rings, "old/field")).glob("*/*"))
    Path("old/l.csv").write_text(f"path,class,purpose\n{image.absolute()},Ring,check\n")
    shutil.copytree("old", "new")
    assert "Ring" in list_images("new/field", annotations=Path("new/l.csv"))[1].tags["label"]
    shutil.rmtree("old")
    assert list_images("new/l.csv")[1].files == [f"new/field/RING/{image.name}"]


def test_a_trained_model_is_no_out_for_adapt_but_its_own_result_is(zoo, own):
    tiny = ["--backbone", "cnn5_bn", "--size", 12, "--epochs", 1]
    assert zoo("train", own.new, *tiny, "--out", "m.safetensors").status == 0
    adapt = ["adapt", own.model, "--target", own.rings, "--method", "adabn", "--out"]
    refused = zoo(*adapt, "m.safetensors")
    assert refused.status == 2 and "--force" in refused.err and "Target" not in refused.err
    assert zoo(*adapt, "m.safetensors", "--force").status == 0
    assert zoo(*adapt, "m.safetensors").status == 0 and load("m.safetensors").size == 16
    assert "is an input" in zoo(*adapt, own.model, "--force").err


def test_label_spares_a_page_a_filled_table_and_the_model(zoo, own):
    label = ["label", own.model, own.rings, "--budget", 4, "--out"]
    Path("notes.html").write_text("mine")
    assert "notes.html" in zoo(*label, "notes.csv").err and not Path("notes.csv").exists()
    assert zoo(*label, "l.csv").status == 0
    fill("l.csv", "Ring")
    assert zoo(*label, "l.csv").status == 2 and rows_of("l.csv")[1][1] == "Ring"
    assert zoo(*label, "l.csv", "--force").status == 0 and rows_of("l.csv")[1][1] == ""
    assert "is an input" in zoo(*label, own.model, "--force").err


def test_a_server_spares_a_file_that_appears_in_its_states_place(own, capsys):
    adapter = Adapter(load(own.model), method="static")
    with claimed_state(Path("state.pt")) as keeper:
        keeper.resume(adapter)
        adapter([next(own.rings.glob("*/*"))])
        Path("state.pt").write_text("mine")
        keeper.save(adapter, is_last=True)
    assert Path("state.pt").read_text() == "mine" and "another program" in capsys.readouterr().err
