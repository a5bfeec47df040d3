"""The other names of ImageNet's classes, under which folders may hold them."""

from collections import Counter
from collections.abc import Sequence

IMAGENET_CLASSES = 1000


def imagenet_synsets() -> dict[str, str]:
    """Each class's WordNet id and its words, in order: `n01440764` is `tench, Tinca tinca`."""
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo()
    return dict(zip(info.label_names(), info.label_descriptions(), strict=True))


def aliases_of(names: Sequence[str]) -> dict[str, int]:
    """A class's first word, if no other has it, and its WordNet id if they are ImageNet's."""
    words = [name.partition(",")[0] for name in names]
    counts = Counter(words)
    aliases = {w: k for k, w in enumerate(words) if counts[w] == 1 and w != names[k]}
    if len(names) != IMAGENET_CLASSES:
        return aliases
    synsets = imagenet_synsets()
    # Libraries word a few classes differently, such as the two cranes.
    alike = sum(text.startswith(w) for w, text in zip(words, synsets.values(), strict=True))
    wordnet_ids = {one: k for k, one in enumerate(synsets)}
    return aliases | wordnet_ids if alike > 0.9 * len(names) else aliases
