"""The plugin: meta-train a rule once for a model, and fit each support set with it."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor

from zoo import Model, Outcome, Source, Target
from zoo_builtin.methods.centring import centre_heads
from zoo_builtin.methods.few_shot.base import FewShot
from zoo_builtin.monitors.surprise_map import short_names
from zoo_builtin.nn.gradients import require_gradients_throughout
from zoo_builtin.nn.units import Units, units_of
from zoo_builtin.stats.stored import flattened, group_of
from zoo_unit_surprise.methods.base import SurpriseMethod
from zoo_unit_surprise.methods.learned_rule.descent import Examples, Support, descend
from zoo_unit_surprise.methods.learned_rule.inputs import INPUTS, Input, describe_units
from zoo_unit_surprise.methods.learned_rule.meta_training import collect_examples
from zoo_unit_surprise.methods.learned_rule.rule import Rule
from zoo_unit_surprise.methods.sensitivity import sensitivities

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LearnedRule(SurpriseMethod):
    """Fine-tune every unit by a step that a small, meta-trained network gives it."""

    citation = FewShot.citation
    trains_on_target = False
    needs = "convolutions or linear layers"
    support = "required"
    calibration_options = (
        *("activations", "measure", "logarithm", "source_images"),
        *("episodes", "updates", "batch_size"),
    )

    inputs: Annotated[tuple[Input, ...], Field(min_length=1)] = INPUTS
    """What the rule knows of each unit. With fewer, it is learned anew from the same episodes."""
    episodes: PositiveInt = 36
    """Simulated tasks that the rule is learned from. Each takes about eight fits."""
    updates: PositiveInt = 40
    """The updates of each fit, real or simulated."""
    batch_size: PositiveInt = 48
    """The most support images an update."""

    def for_smoke(self) -> Self:
        return replace(self, episodes=2, updates=2)

    def check(self, model: Model) -> None:
        require_gradients_throughout(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        centre_heads(model := deepcopy(model))  # A unit's step is a share of its length.
        stored = super().calibrate(model, source)
        stored |= sensitivities(model, units_of(model), source.train)
        model.requires_grad_(False)
        monitor = self.surprise_map().begin(model, stored)
        inputs, steps = collect_examples(model, source, monitor, self._descend, self.episodes)
        rule = Rule(INPUTS).to(model.device).learn(inputs, steps)
        return stored | flattened(
            rule=rule.state_dict(), examples={"inputs": inputs, "steps": steps}
        )

    def _descend(self, units: Units, steps: Mapping[str, Tensor], support: Support) -> None:
        descend(units, steps, support, self.updates, self.batch_size)

    def _rule(self) -> Rule:
        rule = Rule(self.inputs).to(self.model.device)
        if set(self.inputs) != set(INPUTS):
            return rule.learn(**group_of(self.calibration, "examples"))
        rule.load_state_dict(group_of(self.calibration, "rule"))
        return rule.requires_grad_(False)

    def start(self) -> None:
        centre_heads(self.model)
        self.monitor = self.surprise_map().begin(deepcopy(self.model), self.calibration)

    def fit(self, target: Target) -> None:
        labelled = target.support
        assert labelled is not None

        def read(positions: Tensor) -> Examples:
            part = labelled[positions.numpy()]
            return part.batch.images, part.labels

        support, units = Support(self.model, read, len(labelled)), units_of(self.model)
        described, rule = describe_units(units, support, self.monitor), self._rule()
        steps = {name: rule(inputs) for name, inputs in described.items()}
        self._descend(units, steps, support)
        names = short_names(self.model, units)
        self.unit_inputs = dict(zip(names, described.values(), strict=True))
        self.unit_steps = dict(zip(names, steps.values(), strict=True))

    def explain(self) -> str:
        largest = max(self.unit_steps, key=lambda name: self.unit_steps[name].max().item())
        return f"It gave the largest steps to {largest}."

    def arrays(self) -> dict[str, np.ndarray]:
        own = flattened(steps=self.unit_steps, inputs=self.unit_inputs)
        return super().arrays() | {name: tensor.cpu().numpy() for name, tensor in own.items()}

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, "Figure"]]:
        from zoo_unit_surprise.methods.learned_rule.figure import step_figure

        yield "The steps that the learned rule gave, against its inputs", step_figure(outcomes)
        yield from super().figures(outcomes)
