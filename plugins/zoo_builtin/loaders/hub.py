"""Read the files of a model's folder, or of its repository on the Hugging Face hub."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from zoo import ZooError

HUB_PREFIX = re.compile(r"^hf[-_]hub:")
"""timm's way to say that a name is on the hub."""
REPOSITORY = re.compile(r"(?!torchvision/)\w[\w.-]*/[\w.-]+(@[\w./-]+)?")
"""A revision is a branch, a tag, a commit, or a pull request such as `refs/pr/1`."""


def location(name: str) -> str:
    """The folder or the repository, as libraries take it."""
    folder = Path(name).expanduser()
    return str(folder) if folder.is_dir() else HUB_PREFIX.sub("", name)


def source_of(name: str) -> dict[str, str]:
    """The arguments of transformers' `from_pretrained` that name a folder, or `repo@revision`."""
    place = location(name)
    repository, _, revision = (place, "", "") if Path(place).is_dir() else place.partition("@")
    pinned = {"revision": revision} if revision else {}
    return {"pretrained_model_name_or_path": repository, **pinned}


def config_of(name: str) -> dict[str, Any]:
    """Its config.json, which tells whose model it is. Empty if the name can have none."""
    place = location(name)
    if Path(place).is_dir():
        path = Path(place, "config.json")
    elif REPOSITORY.fullmatch(place):
        path = _download_config(place)
    else:
        return {}
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise ZooError(f"{path} is damaged: {error}") from error


def first_line(error: BaseException) -> str:
    """The gist of a library's error."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@cache
def _download_config(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision or None))
    except Exception as error:  # The hub's errors have no common class.
        raise ZooError(
            f"'{name}' is no file, and huggingface.co did not give it: {first_line(error)}"
        ) from error
