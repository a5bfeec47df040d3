"""Tables as pandas, R, Kaggle, Roboflow and scripts write them."""

from pathlib import Path

import pytest

from zoo import ZooError
from zoo.data.folders import list_images

EXPECTED = {"train/1.png": "Cat", "train/2.png": "Cat", "train/3.jpg": "big dog"}


@pytest.fixture(autouse=True)
def _files():
    for name in (*EXPECTED, "test/1.png", "test/2.png", "test/3.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()


def load(text, name="train.csv", **options):
    Path(name).write_text(text.replace("|", "\n"), encoding="utf-8")
    return list_images(name, **options)[1]


def labels(data):
    return [data.classes["class"][k] for k in data.labels["class"]]


def column(cells, title="label"):
    return "|".join([f"path,{title}", *(f"{n:02}.png,{cell}" for n, cell in enumerate(cells))])


@pytest.mark.parametrize(
    "text",
    [
        "id,label|1,Cat|2,Cat|3,big dog",
        ",id,breed|0,001,Cat|1,002,Cat|2,003,big dog",
        "image_id,kind|1.png,Cat|2.PNG,Cat|3.jpg,big dog",
        "Unnamed: 0,path,kind,width|0,1.png,Cat,9|1,2.png,Cat,9|2,3.jpg,big dog,7",
        '"path","kind"|"1","train/1.png","Cat"|"2","train/2.png","Cat"|"3","train/3.jpg","big dog"',
        "filename, Cat, big dog|1.png, 1, 0|2.png, 1, 0|3.jpg, 0, 1",
        "image;Cat;big dog;split|1;1.0;0.0;train|2;1.0;0.0;val|3;0.0;1.0;train",
        "image,Cat,big dog|1,1.0e+00,0.0e+00|2,TRUE,|3,NaN,1",
        "train/1.png Cat|train/2.png  Cat|train/3.jpg big dog",
        "path label|train/1.png Cat|train/2.png Cat|train/3.jpg big dog",
        "1 Cat|2 Cat|3 big dog",
        "mask,image,kind|a.png,train/1.png,Cat|b.png,train/2.png,Cat|c.png,train/3.jpg,big dog",
    ],
)
def test_indices_ids_one_hot_columns_and_spaces_read_alike(text):
    data = load(text)
    assert dict(zip(data.files, labels(data), strict=True)) == EXPECTED


def test_a_path_may_have_spaces():
    assert load("my cat.png 3|my dog.png 4").files == ["my cat.png", "my dog.png"]
    assert load("my cat.png|my dog.png").files == ["my cat.png", "my dog.png"]


@pytest.mark.parametrize(
    "text",
    [",path|0,a.png|1,b.png", "id,path|7,a.png|9,b.png", "path,subset|a.png,train|b.png,test"],
)
def test_an_index_or_a_part_is_no_class(text):
    assert labels(load(text)) == ["", ""]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "1.0", "01", "2.0", "#N/A", "NaN", "None", "NA"], ["1", "1", "1", "2"]),
        (["007", "1.1", "1.10"], ["007", "1.1", "1.10"]),
        (["None", "Scratch", "NULL", "?", "<NA>"], ["None", "Scratch"]),
        (["cat", "\uff43at", "\uff11"], ["cat", "cat", "1"]),
        (["NA", "EU"], ["NA", "EU"]),
        (["-", "+"], ["-", "+"]),
        (list("猫犬" * 100), list("猫犬" * 100)),
    ],
)
def test_missing_values_are_counted_and_a_number_has_one_spelling(cells, expected):
    data = load(column(cells))
    assert sorted(labels(data)) == sorted(expected)
    if missing := len(cells) - len(expected):
        assert data.left_out[0].startswith(f"{missing} rows with no label (line ")


def test_labels_find_their_image_in_another_unicode_form_or_letter_case():
    Path("train/caf\u00e9.png").touch()
    Path("l.csv").write_text("path,class\ntrain/cafe\u0301.png,a\ntrain/3.JPG,b", encoding="utf-8")
    assert list(list_images("train", annotations=Path("l.csv"))[1].tags["label"]) == [
        "",
        "",
        "b",
        "a",
    ]


def test_an_empty_label_is_left_out_only_when_asked():
    with pytest.raises(ZooError, match=r"line 3.*--skip-unreadable"):
        load(column(["a", "", "b"]))
    assert labels(load(column(["a", "", "b"]), skip_unreadable=True)) == ["a", "b"]


def test_numbers_name_the_outputs_in_their_own_order():
    cells = ["10", "2", "0", "1"]
    data = load(column(cells))
    assert data.classes["class"] == ["0", "1", "2", "10"] and labels(data) == cells


@pytest.mark.parametrize(
    ("text", "title", "expected"),
    [
        (column("abcdefgh", "tag"), "tag", list("abcdefgh")),
        (column(["0.5", "0.25"], "dose"), "dose", ["0.5", "0.25"]),
        ("path,old,wet|a.png,1,1|b.png,0,1", "Old", ["1", "0"]),
        ("path,by,cat,dog|a.png,me,1,0|b.png,me,0,1", "one-hot", ["cat", "dog"]),
        ("path,kind,colour|a.png,x,red", "colour", ["red"]),
    ],
)
def test_a_doubtful_column_is_refused_until_the_flag_names_it(text, title, expected):
    with pytest.raises(ZooError, match="--class-from"):
        load(text)
    assert labels(load(text, class_from=title)) == expected


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("path,label|train/1,Cat|train/2.png,Cat", "t.csv", "line 2: 'train/1' is no image"),
        ("train/1,Cat|train/2.png,Cat", "t.csv", "line 1: 'train/1' is no image"),
        ("id,label|1,Cat|2,Cat", "labels.csv", "'1' may be test/1.png or train/1.png"),
        ("path,label,split|a.png,x,train|a.png,x,test", "t.csv", "line 3: a.png has another part"),
        ("path,a,b|x.png,1,0|y.png,0,1|z.png,l,0", "t.csv", "line 4: a is 0 or 1, not 'l'"),
        ("", "labels.xlsx", "Save it as CSV"),
    ],
)
def test_no_row_is_guessed_at(text, name, message):
    with pytest.raises(ZooError, match=message):
        load(text, name)
