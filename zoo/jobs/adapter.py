"""Adapt inside a serving loop."""

from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from zoo.contracts.batch import Batch
from zoo.contracts.method import Method, Target
from zoo.contracts.model import Logits, Model
from zoo.data.decode import as_shown
from zoo.data.images import GivenPixels, Images, to_bytes
from zoo.data.tensor_files import weights_digest
from zoo.engine.state import capture, restore
from zoo.engine.steps import implements
from zoo.errors import ZooError
from zoo.files import replacing, writable
from zoo.identity import digest
from zoo.jobs.preparation import SourceFolder, frozen_copy, parse_component, refuse_unfit

FORMAT = 1


class Adapter:
    """Classifies batches as they come, and adapts to them. It is for one thread at a time.

    `source` holds the images that the model was trained on. Some methods need none.
    """

    def __init__(
        self,
        model: Model,
        source: str | Path | None = None,
        *,
        method: str | Method = "auto",
        device: str | None = None,
        skip_unreadable: bool = False,
    ) -> None:
        self._options = options = parse_component(Method, method, "method")
        refuse_unfit(options, model)
        if options.support == "required" or options.oracle or options.offline(0):
            raise ZooError("This method needs labels, or the whole target. Use zoo.adapt.")
        if source is None and implements(options, "calibrate"):
            raise ZooError("This method needs `source`, the folder that the model was trained on.")
        self._source = frozen_copy(model, device)
        folder = source and SourceFolder(source, model, skip_unreadable=skip_unreadable)
        self._calibration = folder.calibration(options, self._source) if folder else {}
        self._owner = digest(weights_digest(model), type(options).__qualname__)
        self.reset()

    def __call__(self, images: Tensor | Sequence[Image]) -> Logits:
        """Each head's logits for Pillow images, or for (N, 3, size, size) ones in [0, 1]."""
        index = np.arange(len(images))
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng():
            held = Images.plain(GivenPixels(self._pixels(images)), index)
            torch.manual_seed(self._batches)
            logits = self._method.predict(Batch(held, index, self._source))
        self._batches += 1
        self._source.forget()
        return {head: scores.detach() for head, scores in logits.items()}

    def reset(self) -> None:
        """Forget the stream."""
        with torch.inference_mode(False):
            self._method = self._options.begin(self._source.model, self._calibration)
            self._method.fit(Target())
        self._batches = 0

    def explain(self) -> str:
        """What the method has decided so far, if it says."""
        return self._method.explain()

    def save(self, path: str | Path) -> None:
        """Write the state, which may include recent images."""
        record = {"format": FORMAT, "owner": self._owner, "batches": self._batches}
        kind, attributes = capture(self._method)
        if weights_digest(self._method.model) == weights_digest(self._source.model):
            attributes.pop("model", None)
        with replacing(writable(path)) as file:
            torch.save(record | {"state": (kind, attributes)}, file)

    def load(self, path: str | Path) -> None:
        """Go on from a state that an adapter with this model and method saved."""
        try:
            record = torch.load(Path(path).expanduser(), map_location="cpu", weights_only=True)
            version, owner = record["format"], record["owner"]
        except (UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError) as error:
            raise ZooError(f"{path} is not a whole state of an adapter.") from error
        if version > FORMAT:
            raise ZooError(f"{path} has format {version}, from a newer zoo. Upgrade zoo.")
        if owner != self._owner:
            raise ZooError(f"{path} was saved with another model or method.")
        fresh = self._options.begin(self._source.model, self._calibration)
        self._method = restore(record["state"], fresh, self._source.model.device)
        self._batches = record["batches"]

    def _pixels(self, images: Tensor | Sequence[Image]) -> Tensor:
        model = self._source.model
        if not len(images):
            raise ZooError("The batch is empty.")
        if not isinstance(images, Tensor):
            shown = np.stack([as_shown(image, model.size, model.crop) for image in images])
            return torch.from_numpy(shown).to(model.device)
        if images.shape[1:] != (3, model.size, model.size):
            raise ZooError(
                f"Give (N, 3, {model.size}, {model.size}) images, not {tuple(images.shape)}."
            )
        if not 0 <= images.min() <= images.max() <= 1:
            raise ZooError("Give images in [0, 1]. The model normalises them itself.")
        return to_bytes(images.detach().to(model.device)).clone()
