import shutil
from pathlib import Path

import pytest
from PIL import Image

from zoo import ZooError
from zoo_builtin.datasets.folder import Folder

CLEAN = "path,class\na/1.png,café\na/2.png,café\nb/1.png,dog\n"
EXPECTED = {"a/1.png": "café", "a/2.png": "café", "b/1.png": "dog"}


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(name, "png")


def labels_of(root, head="class", **options):
    data = Folder(root=Path(root), **options).load()
    return {
        file: data.classes[head][k] for file, k in zip(data.files, data.labels[head], strict=True)
    }


def test_folders_are_classes_in_torchvisions_order_and_clutter_is_ignored():
    put(
        "d/ant/1.JPG",
        "d/Zebra/deep/1.png",
        "d/zebra /2.png",
        "d/ant/._1.jpg",
        "d/__MACOSX/ant/1.jpg",
    )
    for clutter in (".DS_Store", "ant/Thumbs.db"):
        Path("d", clutter).touch()
    assert Folder(root=Path("d")).load().classes["class"] == ["Zebra", "ant"]
    assert list(labels_of("d").values()) == ["Zebra", "ant", "Zebra"]
    shutil.make_archive("d", "zip", ".", "d")
    assert list(labels_of("d.zip").values()) == ["Zebra", "ant", "Zebra"]


def test_a_flat_folder_has_no_labels_and_one_subfolder_is_a_class():
    put("flat/1.png", "flat/2.png", "one/cat/1.png")
    shutil.make_archive("flat", "zip", ".", "flat")
    assert {*labels_of("flat").values(), *labels_of("flat.zip").values()} == {""}
    assert labels_of("one") == {"one/cat/1.png": "cat"}


def test_train_and_val_folders_are_parts():
    put("d/train/cat/1.png", "d/Val/cat/1.png")
    data = Folder(root=Path("d")).load()
    assert data.classes["class"] == ["cat"] and list(data.tags["part"]) == ["validation", "train"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("sep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n")).encode(),
        CLEAN.replace("\n", "\r").encode(),
        ("Labels, March 2024\n,\n\n" + CLEAN.replace("\nb", "\n,\n\nb") + ",\n").encode(),
        CLEAN.replace("path,class", " File Name , LABEL ").replace(",c", ", c").encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.partition("\n")[2].encode(),
        (CLEAN + CLEAN).encode(),
        ',id,Class,"path"\n0,7,"café",./a/1.png\n1,8,dog,b/1.png\n2,9,"café",a/2.png'.encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    Path("labels.csv").write_bytes(content)
    assert labels_of("labels.csv") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column of image paths"),
        ("path,kind,colour\n1.png,a,b\n", "no one column of classes among: kind, colour"),
        ("path,class,note\n1.png,,blurred\n", "line 2: 1.png has no class"),
        ("path,class,split\n1.png,a,train\n2.png,a,tset\n", "line 3: the split is .* not 'tset'"),
        (CLEAN + "c/1.png,\n", "line 5: c/1.png has no class"),
        (CLEAN + "a/1.png,dog\n", "line 5: a/1.png has another class on line 2"),
        (CLEAN + "Total,3\n", "line 5: 'Total' is no image"),
        (CLEAN.replace(",café", ',"café', 1), "quote left open"),
        ("path,class,Class\n1.png,a,b\n", "two columns called"),
    ],
)
def test_an_unclear_table_gets_its_cause(text, message):
    Path("labels.csv").write_text(text, encoding="utf-8")
    with pytest.raises(ZooError, match=message):
        labels_of("labels.csv")


def test_other_columns_become_heads_and_parts():
    Path("t.csv").write_text("file,kind,Colour,split\n1.png,'=a,red,Train\n2.png,b,blue,test\n")
    options = {"column": "Kind", "heads": ("colour",)}
    assert labels_of("t.csv", **options) == {"1.png": "=a", "2.png": "b"}
    assert labels_of("t.csv", "colour", **options) == {"1.png": "red", "2.png": "blue"}
    assert list(Folder(root=Path("t.csv"), **options).load().tags["part"]) == ["train", "test"]


def test_it_serves_recipes(run, photos, zoo, tiny):
    assert run("data={use: folder, root: photos, size: 12}")["n"].tolist() == [11]
    refused = zoo("run", tiny, "data={use: folder, root: photos, labels: false, size: 12}")
    assert refused.status == 2 and "needs labelled images" in refused.err
