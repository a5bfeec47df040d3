"""The best single layer, chosen with hindsight."""

import numpy as np

from zoo import Target, has_gradients
from zoo_builtin.methods.few_shot.finetune import Finetune, chosen_parameters, fit_layers


class Flextune(Finetune):
    """Fine-tune each layer alone, and keep the best on labelled target validation data."""

    citation = (
        "Royer and Lampert, A flexible selection scheme for minimum-effort transfer learning, 2020"
    )

    layers: tuple[str, ...] = ()
    """The layers to choose from. By default, each of the backbone's."""

    @property
    def oracle(self) -> bool:
        return True

    def fit(self, target: Target) -> None:
        fits = {
            name: fit_layers(self, (name,), target)
            for name in self.layers or self.model.layers
            if has_gradients(self.model, chosen_parameters(self.model, (name,)))
        }
        accuracy = {
            name: self.validate(fit.model, target, fit.stage)[1] for name, fit in fits.items()
        }
        self.choice = max(accuracy, key=accuracy.__getitem__)
        self.fitted = fits[self.choice]

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"layer": np.array(self.choice)}

    def explain(self) -> str:
        return f"It chose {self.choice}."
