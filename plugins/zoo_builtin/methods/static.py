"""The baseline."""

from dataclasses import replace

from zoo import Backbone, Batch, Logits, Method, Model


class Static(Method):
    """No adaptation: the source model as it was trained."""

    trains_on_target = False
    frozen_backbone = True
    causal = True

    pretrained: bool = True
    """False trains a model of its own from random weights, whatever the backbone says."""

    def backbone(self, backbone: Backbone) -> Backbone:
        return backbone if self.pretrained else replace(backbone, pretrained=False)

    def predict(self, batch: Batch) -> Logits:
        return batch.logits

    def current_action(self) -> str:
        return "nothing"

    def export(self) -> Model:
        return self.model
