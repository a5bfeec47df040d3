"""One method on one stream: begin, fit, predict, check the logits, export, save and restore."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.method import Method, Target
from zoo.core.contracts.model import Logits, Model
from zoo.core.contracts.reference import Reference
from zoo.core.errors import ZooError
from zoo.engine.state_file import options_of
from zoo.engine.state_migration import as_saved
from zoo.engine.steps import plugin_name


class Session:
    """A fresh instance of a method, started on a model that it will not change, and fitted.

    The caller seeds torch. With no `target` it is not fitted, as a state is to be restored.
    """

    def __init__(
        self, method: Method, model: Model, calibration: Mapping[str, Tensor], target: Target | None
    ) -> None:
        self._source, self._calibration, self._target = model, calibration, target
        self._begin(method)
        self._all_finite = torch.ones((), dtype=torch.bool, device=model.device)

    def _begin(self, options: Method) -> None:
        self._options, self.method = options, options.begin(self._source, self._calibration)
        if self._target is not None:
            self.method.fit(self._target)

    def predict(self, batch: Batch) -> Logits:
        """The method's logits for the next batch. Call `require_finite` before relying on them."""
        logits = self.method.predict(batch)
        for head, names in self._source.classes.items():
            if head not in logits:
                raise ZooError(f"It gave no logits for the head '{head}'.")
            if len(logits[head]) != len(batch):
                raise ZooError(f"It scored {len(logits[head])} images of a batch of {len(batch)}.")
            if logits[head].shape[1:] != (len(names),):
                raise ZooError(f"Its logits for '{head}' are not (images, {len(names)} classes).")
            # A row's maximum shows NaN and +inf, and allows -inf for a class that is ruled out.
            self._all_finite = self._all_finite & logits[head].detach().amax(1).isfinite().all()
        return {head: logits[head].detach() for head in self._source.classes}

    def require_finite(self) -> None:
        """Raise if logits since the last call were not finite. Only this waits for the device."""
        all_finite, self._all_finite = self._all_finite, torch.ones_like(self._all_finite)
        if not all_finite:
            raise ZooError("Its scores are not finite. If it takes steps, lower its learning rate.")

    def export(self) -> Model:
        """A copy of the adapted model, on its device, ready to classify."""
        model = deepcopy(self.method.export()).eval().requires_grad_(False)
        if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
            raise ZooError("The adapted weights are not finite. Lower the method's learning rate.")
        model.reference = self._reference_for(model)
        return model

    def _reference_for(self, exported: Model) -> Reference | None:
        """What the source model knew of its data is not true of other weights."""
        old = self._source.reference
        if _same_weights(exported.state_dict(), self._source.state_dict()):
            return old
        history = (
            replace(old.history(), written_by="adapt") if old else Reference(written_by="adapt")
        )
        has_stream = self._target is not None and self._target.stream is not None
        if self.method.trains_on_target and (has_stream or self.method.support != "required"):
            return replace(history, fitted_by=(*history.fitted_by, plugin_name(self.method)))
        return history

    def state(self) -> dict[str, Any]:
        """The method's options and state, and those of its weights that are not the source's."""
        changed = {}
        if "model" in vars(self.method):  # Reading it would make the copy.
            original = self._source.state_dict()
            changed = {
                name: tensor
                for name, tensor in self.method.model.state_dict().items()
                if name not in original or not tensor.equal(original[name])
            }
        return {
            "options": options_of(self._options),
            "state": self.method.state_dict(),
            "weights": changed or None,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Go on from what `state` returned. The session must be fresh."""
        if (options := as_saved(self._options, saved["options"])) is not self._options:
            self._begin(options)
        if saved["weights"] is not None:
            weights, original = self.method.model.state_dict(), self._source.state_dict()
            weights.update({name: original[name] for name in weights if name in original})
            weights.update(saved["weights"])
            self.method.model.load_state_dict(weights)
        self.method.load_state_dict(saved["state"])


def _same_weights(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> bool:
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)
