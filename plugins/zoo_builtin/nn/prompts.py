"""Visual prompts: learned tokens that join an image's own, before a ViT's first block."""

from math import isqrt, prod, sqrt

import torch
from torch import Tensor

from zoo import Model, ZooError


def tokens_of(model: Model, images: Tensor) -> Tensor:
    """The (images, tokens, width) input of the first block, positions included."""
    return model.features(images, 0, 1)


def prompted_features(model: Model, tokens: Tensor, prompts: Tensor) -> Tensor:
    """The body's output, with these (prompts, width) tokens after each image's first."""
    joined = torch.cat([tokens[:, :1], prompts.expand(len(tokens), -1, -1), tokens[:, 1:]], 1)
    return model.features(joined, 1)


def random_prompts(model: Model, count: int) -> Tensor:
    """Xavier's uniform draw, as if for the patch embedding (Jia et al., Visual prompt tuning)."""
    _, tokens, width = _blank_tokens(model).shape
    values_in_a_patch = 3 * prod(model.shape) / isqrt(tokens) ** 2
    bound = sqrt(6 / (values_in_a_patch + width))
    return model.mean.new_empty(count, width).uniform_(-bound, bound)


@torch.enable_grad()
def require_promptable(model: Model) -> None:
    """Refuse a model whose blocks take no further tokens, or pass no gradient back to them."""
    refusal = ZooError("it is no plain vision transformer, whose blocks would take prompts.")
    if (tokens := _blank_tokens(model)).dim() != 3:
        raise refusal
    prompts = tokens.new_ones(1, tokens.shape[2], requires_grad=True)
    try:
        torch.autograd.grad(prompted_features(model, tokens, prompts).sum(), prompts)
    except (RuntimeError, AssertionError, ValueError) as error:  # Windows need a whole grid, say.
        raise refusal from error


@torch.no_grad()
def _blank_tokens(model: Model) -> Tensor:
    return tokens_of(model, model.mean.new_zeros(2, 3, model.size, model.size))
