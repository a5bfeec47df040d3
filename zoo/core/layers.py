"""Divide a network into the layers that recipes name."""

from torch import nn

Stack = nn.Sequential | nn.ModuleList
"""A list of blocks."""


def has_parameters(module: nn.Module) -> bool:
    """Whether it, or any module in it, has something to train."""
    return next(module.parameters(), None) is not None


def child_layers(body: nn.Module) -> dict[str, nn.Module]:
    """A Sequential's children; or another module's, with each list of blocks opened."""
    layers: dict[str, nn.Module] = {}
    for name, child in body.named_children():
        if isinstance(child, Stack) and not isinstance(body, nn.Sequential):
            layers |= {f"{name}.{place}": block for place, block in child.named_children()}
        else:
            layers[name] = child
    return layers


def nested_parts(module: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """Its blocks and the modules beside them, by path, however many wrappers lie around them."""
    children = dict(module.named_children())
    # A list with one trainable entry, such as Sequential(network, Softmax), is only a wrapper.
    holds_blocks = isinstance(module, Stack) and sum(map(has_parameters, children.values())) > 1
    parts: dict[str, nn.Module] = {}
    for name, child in children.items():
        has_blocks = any(isinstance(part, Stack) for part in child.modules())
        is_whole_network = len(children) == 1 and any(map(has_parameters, child.children()))
        if not holds_blocks and (has_blocks or is_whole_network):
            parts |= nested_parts(child, f"{prefix}{name}.")
        else:
            parts[prefix + name] = child
    return parts


def nested_layers(body: nn.Module) -> dict[str, nn.Module]:
    """The trainable `nested_parts`, without the wrappers' names that all their paths share."""
    parts = {path: part for path, part in nested_parts(body).items() if has_parameters(part)}
    while len(shared := {path.partition(".")[0] for path in parts}) == 1 and "." in min(parts):
        body = body.get_submodule(name := shared.pop())
        if isinstance(body, Stack) and name != "module":
            break  # `features.3` says more than `3`.
        parts = {path.partition(".")[2]: part for path, part in parts.items()}
    return parts
