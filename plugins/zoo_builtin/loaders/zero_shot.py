"""CLIP and SigLIP as ordinary classifiers, whose head holds their classes' text embeddings.

Radford et al., "Learning transferable visual models from natural language supervision", 2021.
Zhai et al., "Sigmoid loss for language image pre-training", 2023.
"""

import re
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from zoo import ZooError
from zoo_builtin.loaders.imagenet import imagenet_synsets

MODEL_TYPES = ("clip", "siglip")
TEMPLATE = "This is a photo of {}."
"""That of transformers' own pipeline."""
PROMPTS_A_BATCH = 64


class ZeroShot(nn.Module):
    """The image tower, its embedding scaled to length 1, and a linear classifier."""

    def __init__(self, vision_model: Any, projection: nn.Linear | None) -> None:
        super().__init__()
        self.vision_model, self.projection = vision_model, projection or nn.Identity()
        width = projection.out_features if projection else vision_model.config.hidden_size
        self.classifier = nn.Linear(width, 2)
        self.least_side = 0
        """Smaller images are enlarged to this. On fewer patches than it was trained on, the tower
        no longer agrees with the text, however its position embeddings are resampled."""

    @classmethod
    def of(cls, whole: Any) -> Self:
        """From a `CLIPModel` or a `SiglipModel`, with an untrained classifier."""
        return cls(whole.vision_model, getattr(whole, "visual_projection", None))

    @classmethod
    def untrained(cls, config: Any) -> Self:
        """The same module, made without the text tower."""
        from transformers import AutoModel

        vision = config.vision_config
        tower = AutoModel.from_config(vision, dtype=torch.float32)
        if config.model_type == "siglip":
            return cls(tower, None)
        return cls(tower, nn.Linear(vision.hidden_size, config.projection_dim, bias=False))

    def forward(self, images: Tensor) -> Tensor:
        if (scale := self.least_side / min(images.shape[2:])) > 1:
            shape = [round(scale * side) for side in images.shape[2:]]
            images = interpolate(images, shape, mode="bicubic")
        pooled = self.vision_model(images, interpolate_pos_encoding=True).pooler_output
        return self.classifier(normalize(self.projection(pooled)))


def prompts(names: Sequence[str], template: str | None) -> list[str]:
    """A sentence for each class. Underscores become spaces, and ImageNet's ids their words."""
    template = TEMPLATE if template is None else template
    if "{}" not in template:
        raise ZooError(f"The template needs {{}} where the class goes, as in '{TEMPLATE}'")
    if len(set(names)) < max(len(names), 2):
        raise ZooError("A zero-shot model needs two classes or more, each named once.")
    ids = [name.partition(" ")[0] for name in names]
    synsets = imagenet_synsets() if any(re.fullmatch(r"n\d{8}", id_) for id_ in ids) else {}
    words = (
        synsets[id_].partition(",")[0] if id_ in synsets else name.replace("_", " ")
        for id_, name in zip(ids, names, strict=True)
    )
    return [template.replace("{}", word) for word in words]


@torch.no_grad()
def text_classifier(whole: Any, tokenizer: Any, texts: Sequence[str]) -> nn.Linear:
    """logits = exp(logit_scale) * cosine(image, text) + logit_bias, the last only in SigLIP."""
    length = whole.config.text_config.max_position_embeddings
    padding: str | bool = True
    if whole.config.model_type == "siglip":
        # It reads its embedding at the last position, so it needs the padding that it trained on.
        # It also trained on lower case, to which SigLIP 2's tokenizer does not convert.
        padding, texts = "max_length", [text.lower() for text in texts]
    embeddings = []
    for first in range(0, len(texts), PROMPTS_A_BATCH):
        batch = list(texts[first : first + PROMPTS_A_BATCH])
        tokens = tokenizer(
            batch, padding=padding, max_length=length, truncation=True, return_tensors="pt"
        )
        given = {key: tokens[key] for key in ("input_ids", "attention_mask") if key in tokens}
        embeddings.append(whole.get_text_features(**given).pooler_output)
    weight = normalize(torch.cat(embeddings)) * whole.logit_scale.exp()
    classifier = nn.Linear(weight.shape[1], len(weight))
    classifier.weight.copy_(weight)
    classifier.bias.copy_(getattr(whole, "logit_bias", torch.zeros(1)))
    return classifier
