"""Tell which of an image's folders names its class, which its part, and which nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from zoo import ZooError
from zoo_builtin.datasets.files import counted

PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
PART_FILLERS = {"set", "data", "dataset", "images", "imgs", "img", "split", "dir", "folder"}
"""Words that may stand beside a part's name, as in `training_set`."""
CONTAINER = re.compile(
    r"""(all|raw|new|my|input|jpeg|jpg|png)?[ _-]?(images?|imgs?|photos|pictures|pics)([ _-]?\d+)?
    | data(set)? | files | frames | inputs? | uploads | jpe?g | png | dcim
    | unlabell?ed([ _-]?(data|images))? | unsorted | pred(ict(ion)?s?)? | inference
    | (batch|fold|shard|chunk)[ _-]?\d+
    | \d{3}(apple|canon|nikon|olymp|gopro|media|andro|msdcf|_pana|_fuji)
    | (19|20)\d\d[_.-]?(0\d|1[012])[_.-]?[0-3]\d([ _t-].*)? | (19|20)\d\d[_.-](0\d|1[012])""",
    re.IGNORECASE | re.VERBOSE,
)
"""Names of folders that only hold images: generic words, a camera's folders, batches and dates."""
ANNOTATIONS = {"masks", "annotations", "labels", "segmentations", "ground_truth"}
"""Beside a container, these hold pictures of labels."""
MOST_BESIDE_PARTS = 3
"""With more other folders than this beside it, a lone `train/` is the vehicle."""

Level = Literal["outer", "inner"]


class Group(NamedTuple):
    """The images that lie directly in one folder. The layout is read by these, not by images."""

    path: str
    images: int


Folders = dict[Group, list[str]]
"""For each group, those of its folders that are not yet explained, from the outside in."""
Parts = dict[Group, str]


@dataclass
class Layout:
    """The images to use, each with its class (empty if none has one) and perhaps its part."""

    classes: dict[str, str] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def read_layout(root: str, names: Sequence[str], level: Level | None) -> Layout:
    """What the folders say of these images. `level` decides where two readings are plausible."""
    everything, parts, left_out = _groups(names), Parts(), list[str]()
    folders = _unwrap(everything)
    tops = _first_folders(folders)
    if level != "outer" and any(map(CONTAINER.fullmatch, tops)):
        drawn = {g: own for g, own in folders.items() if own and own[0].lower() in ANNOTATIONS}
        annotations = _spread(names, dict.fromkeys(drawn, ""))
        left_out += counted(sorted(annotations), "annotation", "annotations")
        names = [name for name in names if name not in annotations]
        folders = _unwrap({group: own for group, own in folders.items() if group not in drawn})
    kept, folders = folders, _take_parts(root, folders, level, parts)
    folders = {group: own for group, own in _without_containers(folders, level).items() if own}
    if not folders:
        ignored = sorted({everything[group][-1] for group in kept if group.path})
        hint = "which name no classes unless you give --class-from outer"
        left_out += counted(ignored, f"folder's name, {hint}", f"folders' names, {hint}")
        return Layout(dict.fromkeys(names, ""), {}, left_out)
    if not parts:  # `cat/train/`, or `photo/train/cat/`.
        folders = _take_inner_parts(folders, parts)
    if level is None:
        _refuse_crossed(root, folders)
    class_of = {}
    for group, own in folders.items():
        named = [folder for folder in own if not CONTAINER.fullmatch(folder)] or own
        class_of[group] = named[-1] if level == "inner" else own[0]
    classes = _spread(names, class_of)
    loose = [name for name in names if name not in classes]
    where = "in no class's folder" + (" of a part" if parts else "")
    left_out += counted(loose, f"image {where}", f"images {where}")
    return Layout(classes, _spread(names, parts), left_out)


def read_parts(names: Sequence[str]) -> dict[str, str]:
    """The part of each image that is plainly in one, whether or not its folders name classes."""
    parts, folders = Parts(), _unwrap(_groups(names))
    with suppress(ZooError):
        _take_parts("", folders, None, parts)
        if not parts:
            _take_inner_parts(folders, parts)
    return _spread(names, parts)


def _groups(names: Sequence[str]) -> Folders:
    sizes = Counter(name.rpartition("/")[0] for name in names)
    return {Group(path, size): path.split("/") if path else [] for path, size in sizes.items()}


def _spread(names: Sequence[str], values: Mapping[Group, str]) -> dict[str, str]:
    """For each image in one of these groups, the group's value."""
    by_path = {group.path: value for group, value in values.items()}
    paths = (name.rpartition("/")[0] for name in names)
    return {name: by_path[path] for name, path in zip(names, paths, strict=True) if path in by_path}


def _count_images(groups: Iterable[Group]) -> int:
    return sum(group.images for group in groups)


def _first_folders(folders: Folders) -> Counter[str]:
    images = Counter[str]()
    for group, own in folders.items():
        if own:
            images[own[0]] += group.images
    return images


def _unwrap(folders: Folders) -> Folders:
    """Without the outer folders that all images share, but for a few strays."""
    while len(_first_folders(folders)) == 1:
        inner = {group: own[1:] for group, own in folders.items()}
        below, inside = _first_folders(inner), _first_folders(folders).total()
        has_strays = below.total() < inside
        if has_strays and (len(below) < 2 or below.total() <= inside / 2):
            break
        folders = inner
    return folders


def _part_names(names: Iterable[str]) -> dict[str, str]:
    """The part of each folder that is named as one.

    `seg_train` is one only beside `seg_test`, so that `bullet_train` and `test_tube` are classes.
    """
    found: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|set$|data$)", " ", name)
        words = [
            word for word in re.findall(r"[^\W\d_]+", spaced.lower()) if word not in PART_FILLERS
        ]
        if len(parts := [PARTS[word] for word in words if word in PARTS]) == 1:
            found[tuple(word for word in words if word not in PARTS)][name] = parts[0]
    return {
        name: part
        for rest, group in found.items()
        if not rest or len(set(group.values())) > 1
        for name, part in group.items()
    }


def _take_parts(root: str, folders: Folders, level: Level | None, part_of: Parts) -> Folders:
    """If the outer folders are parts, note each group's, and give the folders inside them."""
    tops = _first_folders(folders)
    parts = _part_names(tops)
    inside: dict[str, Folders] = {top: {} for top in parts}
    for group, own in folders.items():
        if own and own[0] in parts:
            inside[own[0]][group] = own[1:]
    nested = {
        parts[top]
        for top, own in inside.items()
        if _first_folders(own).total() > _count_images(own) / 2
    }
    others = [top for top in tops if top not in parts and not _is_beside_parts(top)]
    if not parts or (level == "outer" and len(nested) < 2 and (others or not nested)):
        return folders
    if others and len(nested) < 2:
        if len(others) > MOST_BESIDE_PARTS or not (nested or len(set(parts.values())) > 1):
            return folders
        if level is None:
            raise ZooError(
                f"{root} has the folders {', '.join(sorted(tops))}: is {min(parts)} a class, or a "
                "part of the data? Give --class-from outer if these are the classes, or "
                "--class-from inner to read only the parts. In a recipe it is data.level."
            )
    found: Folders = {}
    for top, part in inside.items():
        while len(below := _first_folders(part)) == 1 and _is_inside_part(min(below), parts[top]):
            part = {group: own[1:] for group, own in part.items()}
        found |= part
        part_of |= dict.fromkeys(part, parts[top])
    return {group: found[group] for group in folders if group in found}


def _is_beside_parts(folder: str) -> bool:
    """Whether it holds images to be classified, as `seg_pred` does."""
    return bool(CONTAINER.fullmatch(folder) or CONTAINER.fullmatch(re.split("[ _-]", folder)[-1]))


def _is_inside_part(folder: str, part: str) -> bool:
    """Whether a part's only folder is no class: `train/train/`, `val/images/`, `test/unknown/`."""
    repeats = any(PARTS.get(word) == part for word in re.findall("[a-z]+", folder.lower()))
    return repeats or folder.lower() == "unknown" or bool(CONTAINER.fullmatch(folder))


def _without_containers(folders: Folders, level: Level | None) -> Folders:
    """Without outer levels at which every folder is a container."""
    while level != "outer" and (tops := _first_folders(folders)):
        if not all(map(CONTAINER.fullmatch, tops)):
            break
        folders = {group: own[1:] for group, own in folders.items()}
    return folders


def _take_inner_parts(folders: Folders, part_of: Parts) -> Folders:
    seconds = {own[1] if own[1:] else "" for own in folders.values()}
    parts = _part_names(seconds)
    if len(parts) < len(seconds) or "train" not in parts.values() or len(set(parts.values())) < 2:
        return folders
    part_of |= {group: parts[own[1]] for group, own in folders.items()}
    return {group: [own[0], *own[2:]] for group, own in folders.items()}


def _refuse_crossed(root: str, folders: Folders) -> None:
    """`photo/cat, sketch/cat, ...` and `cat/day, dog/day, ...` have the same shape."""
    outer_of: dict[str, set[str]] = defaultdict(set)
    for own in folders.values():
        if own[1:] and not (CONTAINER.fullmatch(own[1]) or own[1].lower() in ANNOTATIONS):
            outer_of[own[1].lower()].add(own[0])
    shared = {inner for inner, outer in outer_of.items() if len(outer) > 1}
    within = _count_images(g for g, own in folders.items() if own[1:] and own[1].lower() in shared)
    if len(shared) > 1 and within > _count_images(folders) / 2:
        outer = sorted({own[0] for own in folders.values()})
        raise ZooError(
            f"{root} has two levels of folders that could be its classes. Give --class-from outer "
            f"for {', '.join(outer[:4])}, or --class-from inner for "
            f"{', '.join(sorted(shared)[:4])}. In a recipe it is data.level."
        )
