"""Continual momentum filtering."""

from typing import Any

from zoo import move_towards
from zoo_builtin.methods.online.roid import Roid

DECAY = 0.99
"""Each step keeps this share of the hidden weights, and likewise of the live ones."""
NOISE_A_PARAMETER = 0.005 / 38_400
"""The filter's process noise q is this times the number of trained parameters."""
LEAST_INERTIA = 0.89
FULL_INERTIA = 0.9999
"""From here on the authors' code rounds the inertia to 1."""


class Cmf(Roid):
    """ROID's steps, pulled back to a Kalman filter's estimate of the weights, not to the source."""

    citation = (
        "Lee and Chang, Continual momentum filtering on parameter space "
        "for online test-time adaptation, 2024"
    )

    def start(self) -> None:
        super().start()
        self.hidden = [initial.clone() for initial in self.initial]
        self.variance = 0.0

    def pull_back(self) -> None:
        """The hidden weights drift to the source, and take the live ones as a measurement."""
        noise = min(NOISE_A_PARAMETER * sum(parameter.numel() for parameter in self.trained), 1)
        variance = DECAY**2 * self.variance + noise
        inertia = max((1 - noise) / (variance + 1 - noise), LEAST_INERTIA)  # 1 - the Kalman gain.
        inertia = inertia if inertia < FULL_INERTIA else 1
        self.variance = inertia * variance
        move_towards(self.hidden, self.initial, 1 - DECAY)
        move_towards(self.hidden, self.trained, 1 - inertia)
        move_towards(self.trained, self.hidden, 1 - DECAY)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"hidden": self.hidden, "variance": self.variance}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.hidden, self.variance = state["hidden"], state["variance"]
