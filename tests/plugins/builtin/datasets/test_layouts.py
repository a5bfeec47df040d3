"""Folders and archives as people have them. Listing opens no image, so the files are empty."""

import os
import struct
import zlib
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import pytest

from zoo import ZooError
from zoo_builtin.datasets.folder import Folder


def load(folders, **options):
    """From folders with two images each, and files by name."""
    for place in folders.split():
        names = [place] if "." in place[-5:] else [f"{place}/1.png", f"{place}/2.png"]
        for name in names:
            Path("d", name).parent.mkdir(parents=True, exist_ok=True)
            Path("d", name).touch()
    return Folder(root=Path("d"), **options).load()


def summary(data):
    parts = " ".join(sorted(set(data.tags.get("part", ()))))
    return " ".join(data.classes["class"]), parts, len(data)


@pytest.mark.parametrize(
    ("folders", "expected", "named"),
    [
        ("train/cat train/dog test", ("cat dog", "train", 4), "test/1.png"),
        ("train/cat train/dog test1/test1", ("cat dog", "train", 4), "test1/"),
        ("train/cat train/dog test/unknown", ("cat dog", "train", 4), "test/unknown"),
        ("train/cat train/dog unlabeled", ("cat dog", "train", 4), "unlabeled/"),
        ("train/cat val/cat train/preview.png", ("cat", "train validation", 4), "preview.png"),
        ("train/cat val/cat samples/x", ("cat", "train validation", 4), "samples/x"),
        ("train/cat/images train/dog/images val/images", ("cat dog", "train", 4), "val/images"),
        ("Training_Set/training_set/cat TestSet/cat", ("cat", "test train", 4), None),
        ("seg_train/seg_train/cat seg_test/cat seg_pred", ("cat", "test train", 4), "seg_pred"),
        ("cat/train cat/test dog/train", ("cat dog", "test train", 6), None),
        ("set/cat set/dog set/overview.png", ("cat dog", "", 4), "overview.png"),
        ("fold1/cat fold1/dog fold2/cat fold2/dog", ("cat dog", "", 8), None),
        ("cat/2024-01-05 cat/2024-02-01 dog/2024-01-05 dog/2024-02-01", ("cat dog", "", 8), None),
        ("train test", ("", "test train", 4), "--class-from outer"),
        ("images", ("", "", 2), "--class-from outer"),
        ("images masks", ("", "", 2), "masks/1.png"),
        ("train/images valid/images", ("", "train validation", 4), "--class-from outer"),
        ("DCIM/100CANON DCIM/101CANON", ("", "", 4), "100CANON"),
        ("1.png 2.png labels.csv", ("", "", 2), "any labels in labels.csv"),
        ("car train", ("car train", "", 4), None),
        ("valid invalid", ("invalid valid", "", 4), None),
        ("bullet_train test_tube", ("bullet_train test_tube", "", 4), None),
        ("cat cat/@eaDir/1.png/t.jpg", ("cat", "", 2), "cat/@eaDir"),
        ("cat $RECYCLE.BIN/S-1", ("cat", "", 2), "$RECYCLE.BIN"),
        ("cat cat/.ipynb_checkpoints", ("cat", "", 2), ".ipynb_checkpoints"),
        ("cat/a.jfif cat/b.JP2 cat/c.dcm cat/d.dcm cat/e.cr2", ("cat", "", 2), "c.dcm, cat/e.cr2"),
    ],
)
def test_parts_and_containers_are_no_classes_and_what_is_left_out_is_named(
    folders, expected, named
):
    data = load(folders)
    assert summary(data) == expected
    assert named in "; ".join(data.left_out) if named else not data.left_out


@pytest.mark.parametrize(
    ("folders", "outer", "inner"),
    [
        ("photo/cat photo/dog sketch/cat sketch/dog", "photo sketch", "cat dog"),
        ("train/steam train/diesel car", "car train", "diesel steam"),
        ("train test other", "other test train", ""),
    ],
)
def test_two_readings_are_refused_until_the_flag_decides(folders, outer, inner):
    with pytest.raises(ZooError, match=r"--class-from outer.*--class-from inner"):
        load(folders)
    assert [summary(load("", level=level))[0] for level in ("outer", "inner")] == [outer, inner]


def test_a_link_neither_renames_nor_repeats_a_class_and_may_lead_elsewhere():
    load("rings ../elsewhere")
    for name, to in {"latest": "rings", "up": "..", "far": "../elsewhere", "self": "self"}.items():
        Path("d", name).symlink_to(to)
    data = load("")
    assert summary(data) == ("far rings", "", 4) and "(latest, up)" in data.left_out[0]


def test_a_folder_that_cannot_be_listed_is_named(monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name == "dog":
            raise PermissionError(13, "Permission denied")
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert "dog: Permission denied" in load("cat dog").left_out[0]


def zipped(raw, extra=b"", **attributes):
    """An archive with a file of this raw name, which has no UTF-8 flag, and tea/1.png."""
    with ZipFile("d.zip", "w") as archive:
        member = ZipInfo("X" * len(raw))
        member.extra = extra
        archive.writestr(member, b"")
        archive.writestr("tea/1.png", b"")
        for name, value in attributes.items():
            setattr(member, name, value)
    Path("d.zip").write_bytes(Path("d.zip").read_bytes().replace(b"X" * len(raw), raw))
    return Folder(root=Path("d.zip")).load()


@pytest.mark.parametrize(
    "raw",
    [
        "café/1.png".encode(),
        "cafe\u0301/1.png".encode(),
        "café/1.png".encode("cp437"),
        "café\\1.png".encode("cp437"),
        "./café/1.png".encode(),
    ],
)
def test_a_zip_keeps_its_names_whichever_system_wrote_it(raw):
    assert zipped(raw).classes["class"] == ["café", "tea"]


def test_a_zips_unicode_field_gives_the_name():
    raw, name = "猫/1.png".encode("cp932"), "猫/1.png".encode()
    extra = struct.pack("<HHBI", 0x7075, 5 + len(name), 1, zlib.crc32(raw)) + name
    assert zipped(raw, extra).classes["class"] == ["tea", "猫"]


@pytest.mark.parametrize(
    ("attributes", "cause"), [({"flag_bits": 1}, "password"), ({"compress_type": 9}, "Deflate64")]
)
def test_a_zip_that_cannot_be_read_gets_its_cause(attributes, cause):
    with pytest.raises(ZooError, match=cause):
        zipped(b"cat/1.png", **attributes)
