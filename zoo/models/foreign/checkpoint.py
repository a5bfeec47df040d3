"""Find a network's weights in a file that other code wrote. No code in it is run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from zoo.core.errors import ZooError, suggestion
from zoo.core.progress import note
from zoo.models.foreign.pickles import Inert, read_pickle

PREFERRED_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
"""Where to look first. Averaged weights come before plain ones, as in timm."""
DEEPEST_NESTING = 32


class Checkpoint:
    """Every tensor in a file, by its dotted path through the dicts that hold it."""

    def __init__(self, path: Path, key: str | None = None) -> None:
        """With a `key`, only the tensors under it."""
        self.path, self.content = path, _read(path)
        # torch.compile puts `_orig_mod` into the names of whatever it wraps.
        found = {name.replace("_orig_mod.", ""): t for name, t in _flatten(self.content, "", ())}
        if not found:
            raise ZooError(
                f"{path} holds no weights that zoo can read, as it never unpickles code. "
                "Save it again with torch.save(model.state_dict(), path)."
            )
        self.tensors = {n: t for n, t in found.items() if not key or n.startswith(f"{key}.")}
        if not self.tensors:
            keys = dict.fromkeys(name.partition(".")[0] for name in found)
            raise ZooError(f"{path} has no weights under '{key}'. {suggestion(str(key), keys)}")

    def state_dict(self, needed: Sequence[str], architecture: str) -> dict[str, Tensor]:
        """The tensors under the prefix that has all these names, without that prefix."""
        first = needed[0] if needed else ""
        prefixes = [n.removesuffix(first) for n in self.tensors if f".{n}".endswith(f".{first}")]
        prefixes = prefixes or [""]
        whole = [p for p in prefixes if all(p + name in self.tensors for name in needed)]
        if not whole:
            missing = next(name for name in needed if prefixes[0] + name not in self.tensors)
            raise ZooError(
                f"{self.path} does not hold the weights of {architecture}: it has no '{missing}'."
            )
        best, *others = sorted(whole, key=_rank)
        others = [other for other in others if self._differ(best, other, needed)]
        names = ", ".join(f"'{prefix[:-1]}'" for prefix in (best, *others))
        if others and _rank(others[0]) == _rank(best):
            raise ZooError(f"{self.path} holds weights under {names}. Choose with --weights-key.")
        if others:
            note(f"{self.path} holds weights under {names}. Taking the first; see --weights-key.")
        return {
            name.removeprefix(best): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(best) and not name.startswith(tuple(p for p in whole if p > best))
        }

    def _differ(self, first: str, second: str, names: Sequence[str]) -> bool:
        return not all(
            torch.equal(self.tensors[first + n], self.tensors[second + n]) for n in names
        )


def _rank(prefix: str) -> tuple[int, bool]:
    """Lower is likelier to be the model. An average under another name may never have been used."""
    key = prefix.partition(".")[0]
    place = PREFERRED_KEYS.index(key) if key in PREFERRED_KEYS else len(PREFERRED_KEYS)
    return place, "ema" in prefix.lower()


def _read(path: Path) -> object:
    if not path.is_file():
        raise ZooError(f"{path} is no file.")
    try:
        if path.suffix.lower() != ".safetensors":
            return read_pickle(path)
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}) | load_file(path)
    except Exception as error:  # A damaged pickle shows as almost any error.
        if "TorchScript" not in str(error):
            raise ZooError(f"{path} is truncated, or is no file of weights.") from error
        raise ZooError(
            f"{path} is TorchScript, which is code, and zoo runs none from a file. If you trust "
            "it, save its weights: torch.save(torch.jit.load(path).state_dict(), other_path)."
        ) from error


def _flatten(value: object, name: str, around: tuple[int, ...]) -> Iterator[tuple[str, Tensor]]:
    """`around` has the ids of the value's containers, since a pickle may have cycles."""
    if isinstance(value, Tensor):
        yield name, value.detach()
    elif id(value) not in around and len(around) < DEEPEST_NESTING:
        children = value.contents() if isinstance(value, Inert) else value
        if isinstance(children, list | tuple):
            children = dict(enumerate(children))
        for key, child in children.items() if isinstance(children, Mapping) else ():
            path = f"{name}.{key}" if name else str(key)
            yield from _flatten(child, path, (*around, id(value)))
