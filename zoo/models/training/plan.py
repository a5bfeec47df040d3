"""What determines a trained model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.shift import Holdout
from zoo.core.contracts.training import Training
from zoo.core.identity import digest, identity
from zoo.core.options import Choice


@dataclass(frozen=True, eq=False)
class ModelPlan:
    """A backbone after a chain of training phases."""

    holdout: Choice[Holdout]
    backbone: Backbone
    phases: tuple[Training, ...]
    seed: int
    backbone_label: str

    @cached_property
    def parent(self) -> ModelPlan | None:
        """The model that the last phase starts from."""
        return self.after(len(self.phases) - 1) if len(self.phases) > 1 else None

    def after(self, phases: int) -> ModelPlan:
        """This model after only its first phases."""
        return self if phases == len(self.phases) else replace(self, phases=self.phases[:phases])

    @cached_property
    def key(self) -> str:
        """All that determines the weights, but for the data."""
        return digest(identity([self.holdout.component, self.backbone, self.phases, self.seed]))

    @property
    def title(self) -> str:
        """The model in words."""
        steps = " > ".join(phase.title for phase in self.phases)
        start = "" if self.backbone.pretrained else " from scratch"
        return f"{self.backbone_label}{start} ({steps}) on {self.holdout.label}, seed {self.seed}"
