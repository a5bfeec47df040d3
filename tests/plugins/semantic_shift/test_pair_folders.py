import shutil
from pathlib import Path

import numpy as np
import pytest

from zoo import ZooError
from zoo.data.decode import decode
from zoo_builtin.datasets.glyphs import Glyphs
from zoo_builtin.datasets.pair_folders import PairFolders

IMAGES = "release_dataset/images"


def fingerprint(root):
    return decode(PairFolders(root=Path(root), size=8)).fingerprint


def test_labels_come_from_folder_names(photos):
    data = PairFolders(root=photos).load()
    assert data.classes == {"class": ["cat", "dog", "log"], "attribute": ["dry", "old", "wet"]}
    for file, noun, attribute in zip(data.files, *data.labels.values(), strict=True):
        assert f"/{data.classes['attribute'][attribute]} {data.classes['class'][noun]}/" in file


def test_the_zip_and_every_level_of_the_tree_are_the_same_data(photos):
    archive = shutil.make_archive("photos", "zip", photos)
    roots = [archive, photos, photos / "release_dataset", photos / IMAGES]
    assert len(set(map(fingerprint, roots))) == 1


def test_underscores_letter_case_and_clutter_change_nothing(photos):
    expected = fingerprint(photos)
    for folder in list((photos / IMAGES).iterdir()):
        (folder / "0.png").rename(folder / "0.PNG")
        for name in (".DS_Store", "._1.png", "Thumbs.db"):
            (folder / name).write_bytes(b"clutter")
        folder.rename(folder.with_name(folder.name.replace(" ", "_").title()))
    shutil.copytree(photos / IMAGES, photos / "__MACOSX" / IMAGES)
    (photos / IMAGES / "loop").symlink_to(photos)
    assert fingerprint(photos) == expected


def test_images_without_an_attribute_are_counted_and_left_out(photos, capsys):
    shutil.copytree(photos / IMAGES / "dry cat", photos / IMAGES / "adj cat")
    assert len(PairFolders(root=photos).load()) == 54
    assert "Leaving out 6 images" in capsys.readouterr().err
    assert len(PairFolders(root=photos, keep_adj=True).load()) == 60


def test_two_copies_below_one_root_are_ambiguous(photos):
    shutil.copytree(photos / IMAGES, photos / "backup" / "images")
    with pytest.raises(ZooError, match="several places"):
        PairFolders(root=photos).load()


@pytest.mark.parametrize(
    ("root", "words"),
    [("nowhere", "does not exist"), ("cut.zip", "no complete zip"), ("empty", "has no images")],
)
def test_a_wrong_root_is_explained(root, words):
    Path("empty").mkdir()
    Path("cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(ZooError, match=words):
        PairFolders(root=Path(root)).load()


def test_a_recipe_runs_on_the_folders(run, photos):
    table = run(f"data={{use: pair_folders, root: '{photos}', size: 8}}", "holdout=unseen_pairs")
    assert set(table["n"]) == {12}


def test_glyphs_are_distinct_and_always_the_same():
    first, again = (Glyphs(per_pair=2).load() for _ in range(2))
    assert (len(first), *map(len, first.classes.values())) == (564, 47, 6)
    images = [np.asarray(first.read(place)).tobytes() for place in range(len(first))]
    assert len(set(images)) == 564 and images[7] == np.asarray(again.read(7)).tobytes()
