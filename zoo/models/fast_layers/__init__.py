"""Faster CPU layers for zoo's private copies of a model. A model that a user gets has none.

Frozen 3 x 3 convolutions use Winograd's algorithm (Lavin and Gray, 2016), convolutions of very
small maps skip the taps on the padding, and max pooling comes before its normalisation and
ReLU. Logits stay within about 1e-5 of torch's. A method meets these layers as subclasses of
`nn.Conv2d` and `nn.Sequential`, on which hooks, copies, state dicts and higher derivatives work as
usual. Winograd's algorithm is left out under autocast, tracing and `torch.func`, and for weights
that changed since the last call.
"""

from zoo.models.fast_layers.replace import use_fast_layers, use_plain_layers

__all__ = ["use_fast_layers", "use_plain_layers"]
