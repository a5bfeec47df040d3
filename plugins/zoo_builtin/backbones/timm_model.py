"""Any image model of timm, by name."""

import timm
import torch
from torch import Tensor

from zoo import Backbone, Model, Network, ZooError
from zoo_builtin.loaders.timm_models import TimmLoader, create_model


class Timm(Backbone):
    """Any timm model, with its own preprocessing and a linear head."""

    citation = "Wightman, PyTorch Image Models, 2019"
    example = "model: resnet10t"

    model: str
    """A timm name, such as resnet50.a1_in1k or vit_tiny_patch16_224."""

    def build(self, size: int) -> Network:
        return timm_network(self.model, size, pretrained=self.pretrained)

    def native_state(self, model: Model) -> dict[str, Tensor]:
        """The state dict of `timm.create_model(name, num_classes=...)`."""
        outputs = len(model.classes["class"])
        whole = create_model(self.model, model.shape, pretrained=False, num_classes=outputs)
        state, head = model.body.state_dict(), model.heads["class"].state_dict()
        classifier = {key: own for key, own in whole.state_dict().items() if key not in state}
        if [key.rpartition(".")[2] for key in classifier] != list(head):
            raise ZooError(f"timm's {self.model} does not end in one linear layer, as this does.")
        pairs = zip(classifier.items(), head.values(), strict=True)
        return state | {key: values.reshape(own.shape) for (key, own), values in pairs}


def timm_network(name: str, size: int, *, pretrained: bool) -> Network:
    """A timm model without its classifier."""
    if not timm.is_model(name):
        close = TimmLoader().close_names(name)
        advice = f"Did you mean '{close[0]}'?" if close else "See timm.list_models()."
        raise ZooError(f"timm has no model '{name}'. {advice}")
    body = create_model(name, (size, size), pretrained=pretrained, num_classes=0)
    try:
        with torch.no_grad():
            width = body.eval()(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise ZooError(f"'{name}' cannot take {size} px images. Give a larger size.") from error
    published = vars(body)["pretrained_cfg"]
    return Network(body, width, tuple(published["mean"]), tuple(published["std"]))
