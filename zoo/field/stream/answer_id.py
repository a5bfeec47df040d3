"""An answer's id holds all that its label needs. So no answer is stored, and no id expires."""

from contextlib import suppress
from typing import NamedTuple, Self
from zlib import crc32

import torch
from torch import Tensor

from zoo.core.errors import ZooError


class UnknownError(ZooError):
    """An id, or a stream's name, that this adapter does not know."""


class AnswerId(NamedTuple):
    """Its fields and their order are a stored format."""

    token: int
    """Drawn at random when the stream began."""
    number: int
    """How many images came before this one."""
    saved_answer: int
    """The output that the saved model chose."""
    answer: int
    certainty: int
    earlier_answer: int
    earlier_certainty: int
    """Those of the image before. Labels that are drawn at random favour neither of the two."""

    def __str__(self) -> str:
        text = "-".join(f"{value:x}" for value in self)
        return f"{text}-{crc32(text.encode()):08x}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `str`."""
        with suppress(AttributeError, TypeError, ValueError):
            text = text.strip().lower()
            found = cls(*(int(part, 16) for part in text.split("-")[:-1]))
            if str(found) == text and max(found) < 2**63:
                return found
        raise UnknownError("That is not the id of an answer.")


def certainties(logits: Tensor) -> Tensor:
    """-100 ln(1 - confidence), as whole numbers, which still tell 0.999 from 0.9999."""
    doubt = -torch.expm1(logits.float().log_softmax(1).amax(1))
    return (-100 * doubt.clamp_min(1e-9).log()).long()
