"""Adapt inside a serving loop."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from zoo.contracts.batch import Batch
from zoo.contracts.method import Method, Target
from zoo.contracts.model import Logits, Model
from zoo.contracts.resize import Resize
from zoo.data.images import GivenPixels, Images, to_bytes
from zoo.data.reading import as_shown
from zoo.data.tensor_files import weights_digest
from zoo.device import seeded
from zoo.engine.session import Session
from zoo.engine.state_file import read_state, write_state
from zoo.engine.steps import adapts_online
from zoo.errors import ZooError
from zoo.identity import digest
from zoo.jobs.preparation import frozen_copy, parse_component, refuse_unfit
from zoo.jobs.source import SourceFolder, SourceSample


class Adapter:
    """Classifies batches as they come, and adapts to them. It is for one thread at a time.

    `source` holds the images that the model was trained on. Some methods need none.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        model: Model,
        source: str | Path | None = None,
        *,
        method: str | Method = "auto",
        device: str | None = None,
        skip_unreadable: bool = False,
        class_from: str | None = None,
    ) -> None:
        self._options = options = parse_component(Method, method, "method")
        refuse_unfit(options, model, source)
        if not adapts_online(options):
            raise ZooError("This method needs labels, or the whole target. Use zoo.adapt.")
        self._source = frozen_copy(model, device)
        self._device = self._source.model.device
        self._calibration: dict[str, Tensor] = {}
        if source is not None:
            folder = SourceFolder(
                source, model, skip_unreadable=skip_unreadable, class_from=class_from
            )
            self._calibration = SourceSample(folder, self._source).calibration(options)
        self._owner = digest(weights_digest(model), type(options).__qualname__)
        self.reset()

    def __call__(self, images: Tensor | Sequence[Image]) -> Logits:
        """Each head's logits for Pillow images, or for (N, 3, size, size) ones in [0, 1]."""
        with seeded(self._batches, self._device):
            index = np.arange(len(images))
            held = Images.plain(GivenPixels(self._pixels(images)), index)
            logits = self._session.predict(Batch(held, index, self._source))
        self._batches += 1
        self._source.forget()
        self._session.require_finite()
        return logits

    def reset(self) -> None:
        """Forget the stream."""
        self._session, self._batches = self._fresh_session(), 0

    def explain(self) -> str:
        """What the method has decided so far, if it says."""
        return self._session.method.explain()

    def save(self, path: str | Path) -> None:
        """Write the state, which may include recent images."""
        with torch.inference_mode(False):
            content = self._session.state() | {"batches": self._batches}
        write_state(path, self._options, self._owner, content)

    def load(self, path: str | Path) -> None:
        """Go on from a state that an adapter with this model, method and options saved."""
        with torch.inference_mode(False):
            saved = read_state(Path(path).expanduser(), self._options, self._owner, self._device)
            session = self._fresh_session()
            session.restore(saved)
        self._session, self._batches = session, saved["batches"]

    def _fresh_session(self) -> Session:
        with seeded(0, self._device):
            return Session(self._options, self._source.model, self._calibration, Target())

    def _pixels(self, images: Tensor | Sequence[Image]) -> Tensor:
        model = self._source.model
        if not len(images):
            raise ZooError("The batch is empty.")
        if not isinstance(images, Tensor):
            shown = np.stack([as_shown(image, Resize.of(model)) for image in images])
            return torch.from_numpy(shown).to(model.device)
        if images.shape[1:] != (3, model.size, model.size):
            raise ZooError(
                f"Give (N, 3, {model.size}, {model.size}) images, not {tuple(images.shape)}."
            )
        if not 0 <= images.min() <= images.max() <= 1:
            raise ZooError("Give images in [0, 1]. The model normalises them itself.")
        return to_bytes(images.detach().to(model.device)).clone()
