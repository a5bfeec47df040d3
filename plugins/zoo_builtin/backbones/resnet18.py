"""The backbone of the semantic-shift paper."""

from collections import OrderedDict
from dataclasses import replace

from torch import Tensor, nn

from zoo import Backbone, Model, Network
from zoo_builtin.backbones.timm_model import timm_network


class ResNet18(Backbone):
    """ResNet-18 with ImageNet weights and two-layer heads."""

    citation = "He et al., Deep residual learning for image recognition, 2015"

    def build(self, size: int) -> Network:
        network = timm_network("resnet18.a1_in1k", size, pretrained=self.pretrained)
        part = dict(network.body.named_children())
        stages = OrderedDict[str, nn.Module](
            stem=nn.Sequential(part["conv1"], part["bn1"], part["act1"], part["maxpool"]),
            **{name: part[name] for name in ("layer1", "layer2", "layer3", "layer4")},
            pool=part["global_pool"],
        )
        return replace(network, body=nn.Sequential(stages), channels_last=True)

    def head(self, width: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, outputs))

    def native_state(self, model: Model) -> dict[str, Tensor]:
        """For timm's or torchvision's resnet18, with `fc` a Sequential like the head above."""
        state = model.body.state_dict() | model.heads["class"].state_dict(prefix="fc.")
        return {
            key.replace("stem.0.", "conv1.").replace("stem.1.", "bn1."): tensor
            for key, tensor in state.items()
        }
